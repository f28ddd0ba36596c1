"""What must hold before a worker can start."""

from importlib.util import find_spec

from fpstream.config.schema import Config
from fpstream.model.errors import ConfigError


def check_worker(config: Config, worker: int) -> None:
    numbers = config.workers.numbers if config.workers else range(1)
    if worker not in numbers:
        advice = "Choose a lower number" if config.has_failover else "Raise [workers] count"
        raise ConfigError(f"there is no worker {worker} of {len(numbers)}. {advice}.")
    if config.has_failover and not find_spec("nats"):
        raise ConfigError("[workers] nats_urls needs the failover extra. Install it with: pip install '.[failover]'")
