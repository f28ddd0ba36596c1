"""Which devices are near each other."""
