"""From readings to fixes and events, with no I/O and no clock."""
