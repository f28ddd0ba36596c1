"""The embedded broker: MQTT 3.1.1 and 5 on loopback, with clean sessions, in a fixed amount of memory."""
