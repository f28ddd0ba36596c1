from fpstream.pipeline.devices import Devices
from fpstream.pipeline.grouping import Grouper
from fpstream.pipeline.liveness import Liveness


def grouper_of(window_s=0.1, live=(0, 1, 2)):
    liveness = Liveness(4)
    for ap in live:
        liveness.published(ap, 5.0)
    return Grouper(liveness, window_s, 3.0, 100), liveness


def send(grouper, aps, now_s, seq=None):
    for ap in aps:
        grouper.add("cart", ap, now_s, now_s, seq)
    return [sorted(group.readings) for group in grouper.due(now_s)]


def test_a_new_device_expects_every_live_ap():
    grouper, _ = grouper_of()
    assert send(grouper, [0, 1], 10.0) == []
    assert send(grouper, [2], 10.01) == [[0, 1, 2]]


def test_a_fix_is_due_when_the_window_ends_though_an_ap_stays_silent():
    grouper, _ = grouper_of()
    send(grouper, [0, 1], 10.0)
    assert grouper.due(10.05) == []
    assert [group.device for group in grouper.due(10.1)] == ["cart"]


def test_a_known_device_expects_the_aps_that_heard_it_lately():
    grouper, _ = grouper_of()
    send(grouper, [0, 1], 10.0)
    grouper.due(10.2)
    assert send(grouper, [0, 1], 10.5) == [[0, 1]]


def test_an_ap_that_missed_one_packet_is_unknown_and_not_silent():
    grouper, _ = grouper_of()
    send(grouper, [0, 1, 2], 10.0)
    send(grouper, [0, 1], 10.5)
    assert [group.missing for group in grouper.due(10.7)] == [0b100]


def test_an_ap_is_not_expected_after_ten_silent_seconds():
    grouper, liveness = grouper_of()
    for ap in (0, 1):
        liveness.published(ap, 14.0)
    liveness.expire(15.5)
    assert send(grouper, [0, 1], 15.5) == [[0, 1]]


def test_the_first_reading_after_a_silence_waits_for_the_other_aps():
    grouper, liveness = grouper_of(live=())
    liveness.published(0, 10.0)
    assert send(grouper, [0], 10.0) == []


def test_seq_keeps_interleaved_transmissions_apart():
    grouper, _ = grouper_of()
    for ap, seq in [(0, 65535), (0, 0), (1, 0), (1, 65535), (2, 65535), (2, 0)]:
        grouper.add("cart", ap, seq, 10.0, seq)
    assert [(group.seq, set(group.readings.values())) for group in grouper.due(10.0)] == [(65535, {65535}), (0, {0})]


def test_without_seq_an_aps_next_reading_starts_the_next_group():
    grouper, _ = grouper_of()
    assert send(grouper, [0, 1, 0, 1, 2], 10.0) == [[0, 1], [0, 1, 2]]


def test_a_late_reading_gives_no_second_fix_and_its_ap_is_expected_next_time():
    grouper, _ = grouper_of()
    send(grouper, [0, 1], 10.0, seq=1)
    grouper.due(10.1)
    assert send(grouper, [2], 10.15, seq=1) + grouper.due(10.4) == []
    assert send(grouper, [0, 1], 10.5, seq=2) == []
    assert send(grouper, [2], 10.51, seq=2) == [[0, 1, 2]]


def test_a_window_of_zero_gives_a_group_a_message_from_the_freshest_readings():
    grouper, _ = grouper_of(0.0)
    assert send(grouper, [0], 10.0) + send(grouper, [1], 11.0) + send(grouper, [2], 13.5) == [[0], [0, 1], [1, 2]]


def test_at_the_limit_unconfirmed_devices_go_first_and_a_new_id_is_never_refused():
    devices = Devices(3)
    for name in ("a", "b"):
        for _ in range(3):
            devices.count_fix(devices.seen(name, 0.0))
    for n in range(10):
        assert devices.seen(f"once{n}", 1.0) in list(devices)
    assert [devices.seen(name, 2.0).fixes for name in ("a", "b")] == [3, 3]
    assert len(devices) == 3


def test_a_transmission_that_an_ap_reports_twice_gives_one_whole_group_but_a_constant_seq_still_works():
    grouper, _ = grouper_of()
    assert send(grouper, [0, 0, 1, 1, 2], 10.0, seq=5) + send(grouper, [2], 10.01, seq=5) + grouper.due(10.19) == [
        [0, 1, 2]
    ]
    assert send(grouper, [0, 1, 2], 10.2, seq=5) == [[0, 1, 2]]
