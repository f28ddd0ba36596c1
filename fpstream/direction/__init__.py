"""Directions of arrival from array snapshots."""
