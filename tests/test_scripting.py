"""The simulator, as people script it."""

import msgpack
import numpy as np
import pytest

from fpsim import Fault, SceneError, World, hall, house


def test_a_route_is_walked_at_its_speed_with_its_waits_and_floors_and_then_the_device_stays():
    world = World(hall(), ["cart"])
    assert world.route("cart", (1, 1), (9, 1), 10, (9, 7), speed_m_s=2) == 17
    seen = [(world.step(seconds), world.truth()["cart"])[1] for seconds in (0, 2, 10, 3, 100, 100)]
    assert seen == [(1, 1), (5, 1), (9, 1), (9, 3), (9, 7), (9, 7)]
    world.route("cart", (0, 0), (10, 0), repeat=True)
    world.step(2013)
    assert world.truth()["cart"] == pytest.approx((7, 0))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda world: Fault("slient", "ap1"), "no fault 'slient'"),
        (lambda world: Fault("turned", "ap1"), "without an amount"),
        (lambda world: (world.faults.append(Fault("silent", "ap01")), world.messages()), "'ap01', which is not an AP"),
        (lambda world: Fault("drop", "ap1", 50), "is a share"),
        (lambda world: Fault("silent", "ap1", 30), "has no amount"),
        (lambda world: world.scene.with_aps(sends=("rnage",)), "rnage"),
        (lambda world: world.route("tag9", (1, 1)), "no device 'tag9'"),
        (lambda world: world.route("tag1", [(1, 1), (2, 2)]), "Give each by itself"),
        (lambda world: world.route("tag1", (1, 1, 4)), "floor 4"),
        (lambda world: World(hall(), ["tag 1"]), "different ids"),
    ],
)
def test_a_mistake_raises(mistake, cause):
    with pytest.raises((ValueError, SceneError), match=cause):
        mistake(World(hall()))


@pytest.mark.parametrize("scene", [hall(rssi_noise_db=0.0), house(rssi_noise_db=0.0).out_of_step()])
def test_many_moments_at_once_give_the_messages_of_one_at_a_time(scene):
    def levels(messages):
        bodies = ((topic, msgpack.unpackb(payload)) for topic, payload in messages)
        return sorted((topic, body["t"], body["seq"], body["rssi"]) for topic, body in bodies if "rssi" in body)

    singly, together = World(scene), World(scene)
    for world in (singly, together):
        first, second, third = (ap.id for ap in scene.aps[:3])
        world.faults += [Fault("silent", first, 0, 2, 4), Fault("gain", second, -9, 3), Fault("stuck", third, 0, 5)]
    expected = [message for _ in range(8) for aps in singly.round(1) for message in singly.messages(aps=aps)]
    moments = [together.moment(aps) for _ in range(8) for aps in together.round(1)]
    found = levels(message for _, *message in together.arrivals(moments, 0, 0.0))
    assert [row[:3] for row in found] == [row[:3] for row in levels(expected)]
    assert np.array([row[3] for row in found]) == pytest.approx([row[3] for row in levels(expected)], abs=0.011)
