"""What several workers of one site tell each other through the broker. Worker 0 owns the survey and the maps."""
