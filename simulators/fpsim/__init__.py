"""A simulated site for fpstream. It shares no code with the estimator, so that a sign error cannot cancel itself."""

from fpsim.channel import Channel
from fpsim.faults import Fault
from fpsim.rooms import hall, high_bay, house, odd_room
from fpsim.scene import Ap, Blocker, Floor, Scene, SceneError, Wall, load_scene
from fpsim.world import World

__all__ = [
    "Ap",
    "Blocker",
    "Channel",
    "Fault",
    "Floor",
    "Scene",
    "SceneError",
    "Wall",
    "World",
    "hall",
    "high_bay",
    "house",
    "load_scene",
    "odd_room",
]
