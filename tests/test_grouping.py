from hypothesis import given
from hypothesis import strategies as st

from fpstream.model.observations import Batch, Observation, Reading
from fpstream.pipeline.devices import Devices
from fpstream.pipeline.grouping.grouper import Grouper
from fpstream.pipeline.liveness import Liveness
from fpstream.pipeline.timing.pace import Paces


class Cart:
    """One device's readings into a grouper, on a site of four APs."""

    def __init__(self, window_s=0.1, live=(0, 1, 2)):
        self.liveness, self._readings = Liveness(4), 0
        for ap in live:
            self.liveness.published(ap, 5.0)
        self.grouper = Grouper(self.liveness, Paces(4))
        self.grouper.window_s, self.grouper.limit = window_s, 100

    def add(self, ap, now_s, seq=None):
        self._readings += 1
        reading = Reading("cart", seq, [Observation(ap, 0, -self._readings)], time_s=now_s)
        self.grouper.add(Batch(ap, now_s, [reading]), is_timed=False)

    def groups(self, now_s):
        self.grouper.close_due(now_s)
        closed = [group for group in self.grouper.closed if group.is_told]
        self.grouper.closed.clear()
        return closed

    def send(self, aps, now_s, seq=None):
        """The APs in each scan that is then due."""
        for ap in aps:
            self.add(ap, now_s, seq)
        return [sorted(group.readings | (group.earlier or {})) for group in self.groups(now_s)]


def test_a_new_device_expects_every_live_ap():
    cart = Cart()
    assert cart.send([0, 1], 10.0) == []
    assert cart.send([2], 10.01) == [[0, 1, 2]]


def test_a_fix_is_due_when_the_window_ends_though_an_ap_stays_silent():
    cart = Cart()
    assert cart.send([0, 1], 10.0) + cart.send([], 10.05) == []
    assert cart.send([], 10.1) == [[0, 1]]


def test_a_known_device_expects_the_aps_that_heard_it_lately():
    cart = Cart()
    cart.send([0, 1], 10.0)
    cart.send([], 10.2)
    assert cart.send([0, 1], 10.5) == [[0, 1]]


def test_an_ap_that_missed_one_packet_is_unknown_and_not_silent():
    cart = Cart()
    cart.send([0, 1, 2], 10.0)
    cart.send([0, 1], 10.5)
    assert [(group.missing, group.earlier) for group in cart.groups(10.7)] == [(0b100, None)]


def test_an_ap_is_not_expected_after_ten_silent_seconds():
    cart = Cart()
    for ap in (0, 1):
        cart.liveness.published(ap, 14.0)
    cart.liveness.check(15.5)
    assert cart.send([0, 1], 15.5) == [[0, 1]]


def test_the_first_reading_after_a_silence_waits_for_the_other_aps():
    cart = Cart(live=())
    cart.liveness.published(0, 10.0)
    assert cart.send([0], 10.0) == []


def test_seq_keeps_interleaved_transmissions_apart():
    cart = Cart()
    for ap, seq in [(0, 65535), (0, 0), (1, 0), (1, 65535), (2, 65535), (2, 0)]:
        cart.add(ap, 10.0, seq)
    seqs = [[reading.seq for reading in group.readings.values()] for group in cart.groups(10.0)]
    assert seqs == [[65535] * 3, [0] * 3]


def test_without_seq_an_aps_next_reading_starts_the_next_group():
    assert Cart().send([0, 1, 0, 1, 2], 10.0) == [[0, 1], [0, 1, 2]]


def test_a_late_reading_gives_no_second_fix_helps_the_next_and_is_not_waited_for():
    cart = Cart()
    cart.send([0, 1], 10.0, seq=1)
    cart.send([], 10.1)
    assert cart.send([2], 10.15, seq=1) + cart.send([], 10.4) == []
    assert cart.send([0, 1], 10.5, seq=2) == [[0, 1, 2]]
    assert cart.grouper.late == 1


@given(st.sampled_from([256, 4096, 65536]), st.integers(0, 65535), st.integers(1, 100))
def test_a_transmission_gives_one_fix_however_late_one_ap_is_and_wherever_seq_wraps(wrap, first, behind):
    cart, seqs = Cart(), []
    for n in range(150):
        now_s = 10 + n / 5
        for ap in (0, 1):
            cart.add(ap, now_s, (first + n) % wrap)
        if n >= behind:
            cart.add(2, now_s + 0.01, (first + n - behind) % wrap)
        seqs += [group.seq for group in cart.groups(now_s + 0.15)]
    assert seqs == [(first + n) % wrap for n in range(150)]


def test_an_ap_may_lag_by_more_than_half_of_a_short_count():
    cart, fixes = Cart(), 0
    for n in range(100):
        for ap in (0, 1, 2) if n > 30 else (0, 1):
            cart.add(ap, 10 + n / 10, (n - 9 * (ap == 2)) % 16)
        fixes += len(cart.groups(10.09 + n / 10))
    assert fixes == 100


def test_a_count_that_wraps_soon_loses_no_fix():
    cart = Cart()
    assert [len(cart.send([0, 1, 2], 10 + n / 5, n % 4)) for n in range(20)] == [1] * 20


def test_a_device_that_starts_its_count_over_goes_on_at_once():
    cart = Cart()
    assert [len(cart.send([0, 1, 2], 10.0 + n, seq)) for n, seq in enumerate([500, 501, 502, 0, 1])] == [1] * 5


def test_a_window_of_zero_gives_a_scan_a_message_from_the_fresh_readings():
    cart = Cart(0.0)
    cart.grouper.max_age_s = 3.0
    assert cart.send([0], 10.0) + cart.send([1], 11.0) + cart.send([2], 13.5) == [[0], [0, 1], [1, 2]]


def test_a_transmission_that_an_ap_reports_twice_gives_one_whole_group_but_a_constant_seq_still_works():
    cart = Cart()
    assert cart.send([0, 0, 1, 1, 2], 10.0, seq=5) + cart.send([2], 10.01, seq=5) + cart.send([], 10.19) == [[0, 1, 2]]
    assert cart.send([0, 1, 2], 10.2, seq=5) == [[0, 1, 2]]


def test_at_the_limit_unconfirmed_devices_go_first_and_a_new_id_is_never_refused():
    devices = Devices(3)
    for name in ("a", "b"):
        devices.confirm(devices.seen(name, 0.0))
    for n in range(10):
        assert devices.seen(f"once{n}", 1.0) in list(devices)
    assert [device.id for device in devices] == ["once9", "a", "b"]


def test_a_device_that_is_evicted_and_seen_again_at_once_has_not_gone():
    devices = Devices(1)
    first = devices.seen("a", 0.0)
    devices.seen("b", 0.0)
    assert devices.seen("a", 0.0) is first
    assert [device.id for device in devices.take_gone()] == ["b"]
