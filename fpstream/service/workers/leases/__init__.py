"""Failover: workers hold partitions by lease, in the key-value store of NATS."""
