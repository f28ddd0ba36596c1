"""Where fixes and events go."""
