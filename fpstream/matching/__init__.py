"""Positions from readings and a radio map."""
