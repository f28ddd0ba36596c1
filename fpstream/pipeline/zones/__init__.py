"""Which zones each device is in, by the chance that its fixes give each."""
