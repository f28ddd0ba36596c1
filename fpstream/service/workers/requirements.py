"""What must hold before a worker can start."""

from importlib.util import find_spec

from fpstream.config.schema import Config
from fpstream.model.errors import ConfigError


def check_worker(config: Config, worker: int) -> None:
    numbers = config.workers.numbers if config.workers else range(1)
    if worker not in numbers:
        advice = f"Choose one up to {numbers[-1]}" if config.has_failover else "Raise [workers] count"
        raise ConfigError(f"there is no worker {worker}, since they count from 0. {advice}.")
    if config.has_failover and not find_spec("nats"):
        raise ConfigError("[workers] nats_urls needs the failover extra. Install it with: pip install '.[failover]'")
