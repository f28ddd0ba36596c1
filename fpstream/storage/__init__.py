"""The state folder, recordings, and the config with its secrets."""
