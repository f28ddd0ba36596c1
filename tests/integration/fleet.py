"""Workers that hold leases on real NATS nodes, with devices that keep walking while either is killed or paused."""

import asyncio
import contextlib
import json
import random
import signal
import time
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import paho.mqtt.client as paho
import tomli_w

from fpsim import World, processes
from fpsim.session import Session
from rig import ROOT, needs
from support import ALL_HEAR, PATIENCE_S

PARTITIONS, HZ = 16, 5
ALONE = """
server_name: $NATS_NAME
listen: $NATS_CLIENTS
jetstream { store_dir: $NATS_STORE }
mqtt { listen: $NATS_MQTT }
"""
STRIPES = [{"id": f"z{x}", "polygon": [[x, -1], [x + 3, -1], [x + 3, 21], [x, 21]]} for x in range(0, 30, 3)]


@contextlib.contextmanager
def nats_nodes(folder, count):
    """On loopback, from deploy/nats.conf. A single one has the same mapping, and no cluster."""
    config, routes, nodes = ROOT / "deploy/nats.conf", [processes.free_port() for _ in range(3)], []
    if count == 1:
        _, keyword, mappings = config.read_text().partition("mappings {")
        (config := folder / "nats.conf").write_text(ALONE + keyword + mappings)
    try:
        for n in range(count):
            command = [needs("nats-server"), "-c", str(config)]
            node = processes.Child(command, folder / f"nats{n}.log", processes.free_port())
            node.clients = f"127.0.0.1:{processes.free_port()}"
            values = {"NAME": f"n{n}", "STORE": str(folder / f"nats{n}"), "MQTT": f"127.0.0.1:{node.port}"}
            values |= {"CLIENTS": node.clients, "CLUSTER": f"127.0.0.1:{routes[n]}"}
            values |= {"ROUTE_A": f"nats://127.0.0.1:{routes[n - 1]}", "ROUTE_B": f"nats://127.0.0.1:{routes[n - 2]}"}
            node.env = {f"NATS_{name}": json.dumps(value) for name, value in values.items()}
            nodes.append(node)
            node.start()
        yield nodes
    finally:
        for node in nodes:
            node.stop(signal.SIGKILL)


class Fleet(Session):
    """It listens on every node, and sends through one that it has not harmed. Each worker has a folder of its own."""

    def __init__(self, folder, nodes, devices=40, **tables):
        super().__init__(World(ALL_HEAR, devices), self._send)
        self.folder, self.nodes, self.workers = folder, nodes, {}
        self.http_ports = defaultdict(processes.free_port)
        self.tables = ALL_HEAR.site_tables() | {"zone": STRIPES, "map": {"learn_from_traffic": False}} | tables
        self.harmed = None  # a node
        self.clients, self.listening = [paho.Client(paho.CallbackAPIVersion.VERSION2) for _ in nodes], set()
        self.fixed_s = {}  # when each device's latest fresh fix came
        self.fix_times = defaultdict(list)  # by node and device, as they came
        self.copies = Counter()  # by node and event id
        self.told = {}  # events by id

    def config_of(self, number):
        return self.folder / f"worker{number}" / "config.toml"

    def start(self, number):
        if number not in self.workers:
            first = number % len(self.nodes)
            url, *others = (f"mqtt://127.0.0.1:{node.port}" for node in self.nodes[first:] + self.nodes[:first])
            workers = {"partitions": PARTITIONS, "nats_urls": [f"nats://{node.clients}" for node in self.nodes]}
            tables = {"mqtt": {"url": url, "fallback_urls": others}, "workers": workers}
            tables["http"] = {"listen": f"127.0.0.1:{self.http_ports[number] - number}"}
            self.config_of(number).parent.mkdir()
            self.config_of(number).write_text(tomli_w.dumps(tables | self.tables))
            self.workers[number] = processes.daemon(self.config_of(number), number)
        self.statuses.pop(f"status/{number}", None)
        self.workers[number].start()

    def shares(self, *numbers):
        return [self.statuses.get(f"status/{number}", {}).get("partitions", []) for number in numbers]

    async def even(self, *numbers):
        """Until those workers have all partitions between them, each once and in even shares."""

        def is_even():
            shares = self.shares(*numbers)
            sizes, held = [len(share) for share in shares], sorted(n for share in shares for n in share)
            return held == list(range(PARTITIONS)) and max(sizes) - min(sizes) <= 1

        await self.until(is_even, PATIENCE_S)

    async def all_fixed(self, after_s=0.0):
        """Until every device has had a new fix. Returns how long that took."""
        start_s = time.monotonic()
        await self.until(
            lambda: all(self.fixed_s.get(name, 0) > start_s + after_s for name in self.world.devices), PATIENCE_S
        )
        return time.monotonic() - start_s

    def broken_stays(self):
        """Devices and zones whose events do not go enter, exit, enter and so on."""
        crossings = defaultdict(list)
        for event in sorted(self.told.values(), key=lambda event: event["t"]):
            crossings[event["device"], event["zone"]].append(event["event"])
        return {key: its for key, its in crossings.items() if its != (["enter", "exit"] * len(its))[: len(its)]}

    def doubled(self):
        return {name for (_, name), count in self.copies.items() if count > 1}

    def fixes_out_of_order(self):
        return sum(later <= earlier for times in self.fix_times.values() for earlier, later in pairwise(times))

    @contextlib.asynccontextmanager
    async def running(self, *numbers):
        for n, node in enumerate(self.nodes):
            self._listen(n, node.port)
        walking = None
        try:
            await self.until(lambda: len(self.listening) == len(self.nodes), PATIENCE_S)
            for number in numbers:
                self.start(number)
            await self.even(*numbers)
            walking = asyncio.create_task(self._keep_walking())
            await self.all_fixed()
            yield self
        finally:
            if walking:
                walking.cancel()
            for worker in self.workers.values():
                worker.stop(signal.SIGKILL)
            for client in self.clients:
                client.disconnect()
                client.loop_stop()

    async def _keep_walking(self):
        while True:
            await self.walk(1, HZ)

    def _send(self, topic, payload, qos):
        self.clients[1 if self.harmed == 0 else 0].publish(topic, payload, qos)

    def _listen(self, node, port):
        loop, client = asyncio.get_running_loop(), self.clients[node]
        client.on_connect = lambda *_: client.subscribe([(topic, 0) for topic in self.filters])
        client.on_subscribe = lambda *_: self.listening.add(node)
        client.on_disconnect = lambda *_: self.listening.discard(node)
        client.on_message = lambda _, __, got: loop.call_soon_threadsafe(self._hear, node, got)
        client.reconnect_delay_set(0.1, 0.2)
        client.connect_async("127.0.0.1", port)
        client.loop_start()

    def _hear(self, node, message):
        kind, body = message.topic.split("/")[1], json.loads(message.payload)
        if kind == "fix":
            self.fix_times[node, body["device"]].append(body["t"])
            if time.time() - body["t"] < 1:
                self.fixed_s[body["device"]] = time.monotonic()
        elif kind == "event":
            self.copies[node, body["id"]] += 1
            self.told[body["id"]] = body
        elif node == (1 if self.harmed == 0 else 0) and not (message.retain and self.told):  # which may be out of date
            self.receive(message.topic, message.payload)


class Outage(NamedTuple):
    target: str  # "worker" or "node"
    is_kill: bool  # and not a pause
    gap_s: float  # the longest that any device had no fix


async def wreck(fleet, target, number, is_kill):
    """Harm one, wait until the others have taken over, then bring it back and wait until all is even again."""
    victim = (fleet.workers if target == "worker" else fleet.nodes)[number]
    fleet.harmed = number if target == "node" else None
    await fleet.all_fixed()
    started, others = time.time(), [n for n in fleet.workers if target == "node" or n != number]
    victim.stop(signal.SIGKILL) if is_kill else victim.send(signal.SIGSTOP)
    await fleet.all_fixed(after_s=3 if target == "node" else 0.5)  # until their leases lapse, workers go on
    await fleet.even(*others)
    if target == "worker":
        fleet.statuses.pop(f"status/{number}", None)
    victim.start() if is_kill else victim.send(signal.SIGCONT)
    await fleet.until(lambda: len(fleet.listening) == len(fleet.nodes), PATIENCE_S)
    await fleet.all_fixed(after_s=3 if target == "node" else 0)  # for a node to catch up, before the next goes
    await fleet.even(*fleet.workers)
    await fleet.all_fixed()
    times = defaultdict(set)
    for (_, device), its in fleet.fix_times.items():
        times[device].update(t for t in its if t > started - 1)
    return Outage(target, is_kill, max(b - a for its in times.values() for a, b in pairwise(sorted(its))))


async def wreck_at_random(fleet, target, count, seed):
    """Half are kills."""
    dice = random.Random(seed)
    kinds = dice.sample([n % 2 == 0 for n in range(count)], count)
    outages = []
    for is_kill in kinds:
        await asyncio.sleep(dice.random() / 2)
        outages.append(await wreck(fleet, target, dice.randrange(3), is_kill))
    return outages
