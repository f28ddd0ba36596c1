"""Live scans, kept for the map to learn from."""
