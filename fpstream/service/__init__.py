"""The daemon: everything that has a socket or a clock."""
