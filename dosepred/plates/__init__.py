"""The angle plate, the beam plate and the dose plate."""
