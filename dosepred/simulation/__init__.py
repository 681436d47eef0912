"""Simulated lung patients and their plans."""
