"""The embedded broker's process. Its arguments are the descriptor of a listening socket, and the largest packet."""

import asyncio
import signal
import socket
import sys

from fpstream.service import children
from fpstream.service.broker.connection import Connection
from fpstream.service.broker.router import Router


async def serve(listener: socket.socket, max_packet_bytes: int) -> None:
    router = Router()
    server = await asyncio.get_running_loop().create_server(lambda: Connection(router, max_packet_bytes), sock=listener)
    await server.serve_forever()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the daemon still has its last words to say
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    children.end_with_parent()
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])))
