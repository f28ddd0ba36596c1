"""Runs the real Home Assistant with its MQTT integration, under its own Python: home_assistant.py FOLDER PORT.

It prints a line of JSON with all states for each line that it reads. The line "reload" first reloads the integration.
"""

import asyncio
import json
import sys
from pathlib import Path

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.setup import async_setup_component


async def main(folder, port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip, hass.config.latitude, hass.config.longitude = True, 60.0, 10.0
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    hass.config.components |= {"http", "file_upload", "image_upload"}  # so that it opens no port
    person = {"id": "owner", "name": "Owner", "device_trackers": ["device_tracker.tag1"]}
    for name in ("homeassistant", "zone", "person"):
        assert await async_setup_component(hass, name, {"person": [person]} if name == "person" else {}), name
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="fpstream",
        data={"broker": "127.0.0.1", "port": port, "protocol": "5"},
        options={},
        source="user",
        version=2,
        minor_version=1,
        unique_id=None,
        discovery_keys={},
        subentries_data=None,
    )
    await hass.async_start()
    await hass.config_entries.async_add(entry)
    while line := await asyncio.to_thread(sys.stdin.readline):
        if line.strip() == "reload":
            await hass.config_entries.async_reload(entry.entry_id)
        states = {state.entity_id: {**state.attributes, "state": state.state} for state in hass.states.async_all()}
        print(json.dumps(states, default=str), flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    Path(sys.argv[1], "configuration.yaml").write_text("{}")
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
