"""Locate a device without MQTT, from angles that three APs of config.toml measured."""

from fpstream import Locator

locator = Locator.from_config("config.toml")
fix = locator.locate({"ap1": {"aoa": -18.7}, "ap2": {"aoa": 31.3}, "ap5": {"aoa": 44.6}})
print(f"({fix.x:.1f}, {fix.y:.1f}) ± {fix.r95_m:.1f} m")
