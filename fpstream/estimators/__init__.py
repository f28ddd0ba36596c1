"""Positions and their uncertainty, from scans and a radio map."""
