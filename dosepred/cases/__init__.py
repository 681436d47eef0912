"""Protocols, the matching of ROIs, and the case with its folder format."""
