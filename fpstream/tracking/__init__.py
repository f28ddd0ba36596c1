"""Tracks: position, velocity, floor and RSSI offset of each device over time."""
