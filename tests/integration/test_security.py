"""deploy/mosquitto.conf and its ACL on real Mosquitto, with TLS from a private CA; and the HTTP guard."""

import asyncio
import re
import signal
import ssl
import subprocess

import aiomqtt
import pytest
import tomli_w

from fpsim import hall, processes
from rig import ROOT, needs
from support import command, http, prepared

USERS = ("fpstream", "ap1", "subscriber", "surveyor", "homeassistant")
SAMPLE = b'{"id": "%s", "x": 1, "y": 1, "readings": {"ap1": {"rssi": -60}}}'


@pytest.fixture
def secured(tmp_path, request):
    def openssl(name, *more):
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"
        line = needs("openssl"), "req", "-x509", *key, "-out", f"{name}.crt", "-subj", f"/CN={name}", *more
        subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)

    openssl("ca", "-addext", "keyUsage=keyCertSign")
    for name in ("broker", "fpstream"):
        openssl(
            name,
            "-CA",
            "ca.crt",
            "-CAkey",
            "ca.key",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        )
    (passwords := tmp_path / "fpstream.passwords").write_text("".join(f"{user}:{user}-secret\n" for user in USERS))
    subprocess.run([needs("mosquitto_passwd"), "-U", passwords], check=True)
    for name in ("fpstream.acl", "adapters.acl"):
        (tmp_path / name).write_text((ROOT / "deploy" / name).read_text())
    (passwords := tmp_path / "espresense.passwords").write_text("espresense:espresense-secret\n")
    subprocess.run([needs("mosquitto_passwd"), "-U", passwords], check=True)
    port, text = processes.free_port(), (ROOT / "deploy/mosquitto.conf").read_text()
    text = re.sub("/etc/mosquitto(/certs)?", str(tmp_path), text).replace(
        "listener 8883", f"user root\nlistener {port} 127.0.0.1"
    )
    if getattr(request, "param", None) == "certificates":
        text = re.sub("^# (cafile|require_certificate|use_identity)", r"\1", text, flags=re.MULTILINE)
    plain_ports = {"1883 192.168.10.2": processes.free_port(), "1884 127.0.0.1": processes.free_port()}
    text = re.sub("^# (listener|allow_anonymous|password_file|acl_file)", r"\1", text, flags=re.MULTILINE)
    for address, plain_port in plain_ports.items():
        text = text.replace(address, f"{plain_port} 127.0.0.1")
    (tmp_path / "mosquitto.conf").write_text(text)
    broker = processes.Child(
        [needs("mosquitto"), "-c", str(tmp_path / "mosquitto.conf")], tmp_path / "mosquitto.log", port
    )
    broker.espresense_port, broker.silabs_port = plain_ports.values()
    broker.start()
    yield broker
    broker.stop()


def config_for(broker, folder, host="127.0.0.1", **mqtt):
    (folder / "config.toml").write_text(
        tomli_w.dumps({"mqtt": {"url": f"mqtts://{host}:{broker.port}", **mqtt}} | hall().site_tables())
    )
    return folder / "config.toml"


async def test_an_ap_publishes_only_as_itself_and_a_subscriber_cannot_write_surveys(secured, tmp_path):
    def client(user):
        tls = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        return aiomqtt.Client("127.0.0.1", secured.port, username=user, password=f"{user}-secret", tls_context=tls)

    daemon = processes.daemon(config_for(secured, tmp_path, username="fpstream", ca_file="ca.crt"))
    daemon.env = {"FPSTREAM_MQTT_PASSWORD": "fpstream-secret"}
    daemon.start()
    try:
        async with (
            asyncio.timeout(90),
            client("ap1") as ap,
            client("subscriber") as subscriber,
            client("surveyor") as surveyor,
        ):
            await subscriber.subscribe([("fpstream/status", 1), ("fpstream/fix/+", 0)])
            await ap.subscribe("fpstream/#")
            await surveyor.subscribe("fpstream/survey/ack", 1)
            assert b"online" in (await anext(subscriber.messages)).payload

            await subscriber.publish("fpstream/obs/ap1/forged", b'{"rssi": -60}', 1)
            for topic in ("obs/ap2/forged", "fix/forged", "obs/ap1/genuine"):
                await ap.publish(f"fpstream/{topic}", b'{"rssi": -60}', 1)
            fixes = (message async for message in subscriber.messages if message.topic.matches("fpstream/fix/+"))
            assert (await anext(fixes)).topic.value == "fpstream/fix/genuine"

            for sender, name in ((subscriber, b"forged"), (ap, b"forged"), (surveyor, b"genuine")):
                await sender.publish("fpstream/survey/sample", SAMPLE % name, 1)
            assert b'"id":"genuine","ok":true' in (await anext(surveyor.messages)).payload
            assert len(ap.messages) == 0
    finally:
        daemon.stop()
    assert "secret" not in daemon.log_file.read_text()


@pytest.mark.long
async def test_espresense_silicon_labs_and_home_assistant_each_have_a_way_in_and_no_more(secured, tmp_path):
    config = config_for(secured, tmp_path, username="fpstream", ca_file="ca.crt")
    config.write_text(config.read_text() + '[espresense]\n[silabs]\n[home_assistant]\ndevices = ["phone", "tag"]\n')
    daemon, tls = processes.daemon(config), ssl.create_default_context(cafile=tmp_path / "ca.crt")
    daemon.env = {"FPSTREAM_MQTT_PASSWORD": "fpstream-secret"}
    daemon.start()
    try:
        async with (
            asyncio.timeout(90),
            aiomqtt.Client(
                "127.0.0.1", secured.espresense_port, username="espresense", password="espresense-secret"
            ) as node,
            aiomqtt.Client("127.0.0.1", secured.silabs_port) as host,
            aiomqtt.Client(
                "127.0.0.1", secured.port, username="homeassistant", password="homeassistant-secret", tls_context=tls
            ) as home,
        ):
            for client in (node, host, home):
                await client.subscribe([("fpstream/#", 0), ("homeassistant/#", 0)])
            seen = {}
            while b"online" not in seen.get("fpstream/status", b""):
                seen[message.topic.value] = (message := await anext(home.messages)).payload
            for client in (node, host):
                await client.publish("fpstream/ha/forged/state", b"home", 1)
            await node.publish("espresense/devices/phone/ap1", b'{"rssi": -60}', 1)
            await host.publish("silabs/aoa/angle/ap2/tag", b'{"azimuth": 10}', 1)
            while {seen.get(f"fpstream/ha/{device}/state") for device in ("phone", "tag")} != {b"home"}:
                seen[message.topic.value] = (message := await anext(home.messages)).payload
            assert sum(topic.endswith("/config") for topic in seen) == 4
            assert not [topic for topic in seen if "forged" in topic or "/fix/" in topic]
            assert len(node.messages) == len(host.messages) == 0
    finally:
        daemon.stop()


@pytest.mark.long
async def test_a_prefix_that_the_acl_forbids_is_named_by_the_daemon_and_by_doctor(secured, tmp_path):
    (tmp_path / "password").write_text("fpstream-secret")
    config = config_for(
        secured, tmp_path, username="fpstream", password_file="password", ca_file="ca.crt", prefix="lab"
    )
    daemon = processes.daemon(config)
    daemon.start()
    try:
        async with asyncio.timeout(90):
            while "Allow lab/# in its ACL" not in daemon.log_file.read_text():
                await asyncio.sleep(0.1)
        assert "ACL give this user lab/#" in await command("doctor", config, code=1)
    finally:
        daemon.stop()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ca_file": "ca.crt", "password_file": "wrong"}, "the credentials were refused"),
        ({"password_file": "right"}, "certificate verify failed"),
        ({"ca_file": "ca.crt", "password_file": "right", "host": "localhost"}, "Hostname mismatch"),
    ],
)
async def test_a_refused_password_and_an_unverified_broker_are_named(secured, tmp_path, settings, cause):
    (tmp_path / "wrong").write_text("not-the-secret")
    (tmp_path / "right").write_text("fpstream-secret")
    said = await command("watch", "--config", config_for(secured, tmp_path, username="fpstream", **settings), code=1)
    assert cause in said
    assert "-secret" not in said


@pytest.mark.long
@pytest.mark.parametrize("secured", ["certificates"], indirect=True)
async def test_a_client_certificate_logs_in(secured, tmp_path):
    await command("watch", "--seconds", 0.1, "--config", config_for(secured, tmp_path, ca_file="ca.crt"), code=1)
    config = config_for(secured, tmp_path, ca_file="ca.crt", cert_file="fpstream.crt", key_file="fpstream.key")
    await command("watch", "--seconds", 0.1, "--config", config)
    assert "u'fpstream'" in secured.log_file.read_text()


async def test_a_refused_subscription_is_named(tmp_path):
    async def refusing_broker(reader, writer):
        await reader.read(1024)
        writer.write(b"\x20\x02\x00\x00")
        subscribe = await reader.read(1024)
        writer.write(b"\x90\x05" + subscribe[2:4] + b"\x01\x80\x01")
        await reader.read()

    async with await asyncio.start_server(refusing_broker, "127.0.0.1") as server:
        url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        (tmp_path / "config.toml").write_text(tomli_w.dumps({"mqtt": {"url": url}} | hall().site_tables()))
        assert "subscription to fpstream/fix/+ was refused" in await command("watch", tmp_path / "config.toml", code=1)


async def test_http_refuses_other_sites_and_other_names_and_needs_its_token_when_there_is_one(tmp_path):
    mark = {"id": "m", "device": "tag1", "x": 1, "y": 1, "seconds": 0.1}
    async with prepared(tmp_path) as site:
        await site.start()
        assert (await http(f"{site.url}/api/live"))[0] == 200
        for headers in (
            {"Host": "rebound.example"},
            {"Origin": "http://other.example"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert (await http(f"{site.url}/api/live", headers=headers))[0] == 403
            assert (await http(f"{site.url}/api/mark", "POST", json=mark, headers=headers))[0] == 403
        assert (await http(f"{site.url}/api/mark", "POST", data=str(mark)))[0] == 415
        assert [path for path in tmp_path.glob("state/**/*") if path.stat().st_mode & 0o077] == []
        site.daemon.stop()
        (tmp_path / "token").write_text("guess" * 4)
        site.config_file.write_text(site.config_file.read_text().replace("[http]", '[http]\ntoken_file = "token"'))
        await site.start()
        (tmp_path / "token").write_text("t" * 20)
        site.daemon.send(signal.SIGHUP)
        await site.until(lambda: [line["event"] for line in site.daemon.logs()].count("ready") == 3)
        for path in ("api/live", "api/site", "api/plan/0", "metrics"):
            assert (await http(f"{site.url}/{path}", headers={"Authorization": "Bearer " + "guess" * 4}))[0] == 401
        assert (await http(f"{site.url}/api/live", headers={"Authorization": "Bearer " + "t" * 20}))[0] == 200
