import asyncio
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from fpsim import hall
from fpstream.pipeline.step import Pipeline
from fpstream.service import systemd
from fpstream.service.positioning import Positioning
from fpstream.service.watchdog import STUCK_AFTER
from fpstream.wire.readings import ReadingDecoder
from rig import ROOT, config_of, needs
from support import PATIENCE_S, new_fixes, prepared

ZONE = '[[zone]]\nid = "all"\npolygon = [[-50, -50], [80, -50], [80, 80], [-50, 80]]'


class Manager:
    """systemd's end of the notify socket."""

    def __init__(self, address):
        self.env = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000"}
        self.socket, self._lines = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), []
        self.socket.bind(address.replace("@", "\0"))
        asyncio.get_running_loop().add_reader(
            self.socket, lambda: self._lines.extend(self.socket.recv(4096).decode().split("\n"))
        )

    def count(self, start):
        return sum(line.startswith(start) for line in self._lines)


async def test_the_daemon_tells_systemd_how_it_is_and_reloads_only_a_good_config(tmp_path):
    manager = Manager(f"@fpstream-test-{os.getpid()}")
    async with prepared(tmp_path) as site, asyncio.timeout(4 * PATIENCE_S):
        site.daemon.env = manager.env
        await site.start()
        await site.until(
            lambda: manager.count("READY=1") and manager.count("STATUS=online") and manager.count("WATCHDOG=1") > 3
        )
        good = site.config_file.read_text()

        async def reload(text):
            ready = manager.count("READY=1")
            site.config_file.write_text(text)
            site.daemon.send(signal.SIGHUP)
            await site.until(lambda: manager.count("READY=1") > ready)
            return await new_fixes(site, 3)

        assert all(fix["zones"] == ["all"] for fix in await reload(good + ZONE))
        assert all(fix["zones"] == ["all"] for fix in await reload(good + "[oops"))
        await site.until(
            lambda: site.status["config_error"] and manager.count("STATUS=online; map 0 from 0 of 0 samples; not")
        )
        assert len(await reload(f"{good}[limits]\ndevices = {'9' * 5000}")) == 3
        busy = re.sub(r'listen = ".*"', f'listen = "127.0.0.1:{site.port}"', good)
        assert {tuple(fix["zones"]) for fix in await reload(busy)} == {("all",)}
        assert {"ap1" in fix["aps"] for fix in await reload(good.replace('"ap1"', '"renamed"'))} == {False}
        await site.until(lambda: not site.status["config_error"])
        assert manager.count("RELOADING=1") == manager.count("MONOTONIC_USEC=") == 5
        assert [line["level"] for line in site.daemon.logs()].count("error") == 3
        assert await asyncio.to_thread(site.daemon.stop) == 0
        assert manager.count("STOPPING=1") == 1


async def test_the_watchdog_starves_while_the_pipeline_keeps_failing_and_is_fed_again_when_it_works(monkeypatch):
    config, pings = config_of(hall()), []
    monkeypatch.setenv("WATCHDOG_USEC", "20000")
    monkeypatch.setattr(systemd, "notify", pings.append)
    positioning = Positioning(pipeline := Pipeline(config.pipeline), ReadingDecoder(config, print))
    task = asyncio.create_task(positioning.run())

    async def until(condition):
        async with asyncio.timeout(PATIENCE_S):
            while not condition():
                await asyncio.sleep(0.005)

    await until(lambda: pings)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "step", lambda *_: 1 / 0)
        await until(lambda: positioning.failures >= STUCK_AFTER)
        pings.clear()
        await until(lambda: positioning.failures >= STUCK_AFTER + 20)
        assert pings == []
    positioning.receive("fpstream/obs/ap1", b'{"devices": []}', False)
    await until(lambda: pings)
    task.cancel()


@pytest.mark.parametrize("name", ["fpstream.service", "fpstream@.service"])
def test_the_unit_is_valid_and_hardened(tmp_path, name):
    analyze, unit = needs("systemd-analyze"), tmp_path / name.replace("@", "@1")
    unit.write_text((ROOT / "deploy" / name).read_text().replace("/opt/fpstream/bin/fpstream", sys.executable))
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True, check=False)
    assert (verified.returncode, "fpstream" in verified.stderr) == (0, False), verified.stderr
    report = subprocess.run(
        [analyze, "security", "--offline=true", unit], capture_output=True, text=True, check=True
    ).stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 1.5


@pytest.mark.parametrize("name", ["fpstream.service", "fpstream@.service"])
def test_reloading_the_unit_fails_on_a_broken_config_before_any_signal_is_sent(tmp_path, name):
    check, kill = re.findall(r"^ExecReload=(.*)", (ROOT / "deploy" / name).read_text(), re.MULTILINE)
    (tmp_path / "config.toml").write_text("[oops")
    _, *arguments = check.replace("/etc/fpstream", str(tmp_path)).split()
    done = subprocess.run([sys.executable, "-m", "fpstream", *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, "config.toml" in done.stderr, kill) == (1, True, "/bin/kill -HUP $MAINPID")


def allowed_calls(analyze):
    def expand(group):
        listed = subprocess.run([analyze, "syscall-filter", group], capture_output=True, text=True, check=True).stdout
        names = [line.strip() for line in listed.splitlines()[1:] if line.strip()[:1] not in ("", "#")]
        return {call for name in names for call in (expand(name) if name.startswith("@") else [name])}

    allowed = set()
    for rule in re.findall(r"^SystemCallFilter=(.*)", (ROOT / "deploy/fpstream.service").read_text(), re.MULTILINE):
        allowed = allowed - expand(rule[1:]) if rule.startswith("~") else allowed | expand(rule)
    return allowed


@pytest.mark.long
async def test_the_daemon_and_its_children_need_nothing_that_the_unit_forbids(tmp_path):
    allowed, trace = allowed_calls(needs("systemd-analyze")), tmp_path / "trace"
    async with prepared(tmp_path) as site:
        site.daemon.command[:0] = [needs("strace"), "--follow-forks", "--daemonize", "--output", str(trace)]
        await site.start()
        await site.survey(6)
        await new_fixes(site)
    calls = trace.read_text()
    used = set(re.findall(r"^\d+ +(\w+)\(", calls, re.MULTILINE))
    # SQLite hands its journal to the database's owner only when it runs as root, which the unit does not.
    assert {"execve", "fsync"} <= used <= allowed | ({"fchown"} if os.geteuid() == 0 else set())
    assert set(re.findall(r"socket(?:pair)?\((AF_\w+)", calls)) <= {"AF_UNIX", "AF_INET", "AF_INET6"}
    written = re.findall(r'openat\(AT_FDCWD, "([^"]+)", [^)]*O_(?:WRONLY|RDWR)', calls)
    assert all(path.startswith((str(tmp_path), "/tmp/", "/dev/null")) or "__pycache__" in path for path in written)
