"""Refines what the config says of each AP, from scans whose places are surveyed or estimated."""
