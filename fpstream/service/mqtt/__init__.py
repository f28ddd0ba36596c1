"""The connection to the broker, and the embedded broker."""
