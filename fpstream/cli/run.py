"""fpstream run."""

import asyncio
from typing import Literal

from fpstream.cli.common import DEFAULT_CONFIG, ConfigFile
from fpstream.service import logs
from fpstream.service.lifecycle import Process


def run(
    config: ConfigFile = DEFAULT_CONFIG, *, worker: int = 0, log_level: Literal["info", "warning", "error"] = "info"
) -> None:
    """Run the daemon until SIGTERM. SIGHUP reloads the config.

    Parameters
    ----------
    worker
        Which of the site's [workers] this process is, from 0.
    log_level
        The least severe log line to write.
    """
    logs.configure(log_level)
    asyncio.run(Process(config, worker).run())
