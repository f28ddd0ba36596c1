"""HTTP: health, metrics and the live map."""
