"""What an AP sends: python ap_publisher.py PORT AP ANGLE_DEG. A plane wave stands in for the radio."""

import sys

import msgpack
import numpy as np
from paho.mqtt import publish

port, ap, angle_deg = int(sys.argv[1]), sys.argv[2], float(sys.argv[3])

# Element m of a half-wave line array leads by pi * m * sin(angle).
wave = np.exp(1j * np.pi * np.arange(8) * np.sin(np.radians(angle_deg)))
noise = np.random.default_rng().normal(0, 0.05, (8, 32, 2)) @ (1, 1j)
snapshots = (wave[:, None] + noise).astype("<c8")

reading = {"iq": snapshots.tobytes(), "shape": snapshots.shape, "seq": 1}
publish.single(f"fpstream/obs/{ap}/cart-7", msgpack.packb(reading), hostname="127.0.0.1", port=port)
