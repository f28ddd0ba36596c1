"""Learns from scans whose positions nobody knows."""
