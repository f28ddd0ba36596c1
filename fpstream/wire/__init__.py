"""MQTT topics and payloads, to and from records."""
