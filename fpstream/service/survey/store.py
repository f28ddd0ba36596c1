"""The daemon's handle on the database."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fpstream.storage.database import Database

T = TypeVar("T")


class Store:
    """The database on a thread of its own, so that a slow disk never holds up fixes."""

    def __init__(self, database: Database) -> None:
        self.database, self._thread = database, ThreadPoolExecutor(1, "store")

    async def run(self, work: Callable[[sqlite3.Connection], T], *, write: bool = False) -> T:
        def transact() -> T:
            with self.database.transaction(write=write) as sql:
                return work(sql)

        return await asyncio.get_running_loop().run_in_executor(self._thread, transact)

    def close(self) -> None:
        self._thread.shutdown()
        self.database.sql.close()
