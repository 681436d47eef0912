"""DVHs, errors, gamma, goals and reports."""
