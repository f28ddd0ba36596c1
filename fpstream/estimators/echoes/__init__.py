"""Refines an estimate by the whole signal of each reading: its echoes are bearings from mirror images of the AP."""
