"""The config: its keys, and its TOML text."""
