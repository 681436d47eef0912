"""Predicts a radiotherapy plan's 3D dose. For research only: not a medical device."""
