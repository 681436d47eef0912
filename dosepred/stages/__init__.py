"""One function for each command. Stages talk to each other only through files."""
