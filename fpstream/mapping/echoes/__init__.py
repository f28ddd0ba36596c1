"""Learns the reflectors around each array, and the power that each path has from each place."""
