from collections import Counter

from fpstream.service import inbox


def make():
    shed = []
    return inbox.Inbox(lambda topic: topic.split("/")[0], shed.append), shed


def test_with_no_overload_everything_comes_out_in_order():
    box, shed = make()
    messages = [inbox.Message(n / 1e4, f"ap{n % 3}/tag{n}", b"x" * 2000) for n in range(1000)]
    for message in messages:
        box.put(message)
    assert [message for _ in range(10) for message in box.take(0.1)] == messages
    assert not shed


def test_at_five_times_capacity_the_oldest_go_and_neither_a_noisy_ap_nor_a_noisy_device_starves_the_rest():
    (box, shed), served, sent, ages = make(), Counter(), Counter(), []
    for turn in range(300):
        now_s = turn / 100
        topics = [f"ap1/id{turn}-{n}" for n in range(600)] + ["ap2/noisy"] * 600 + ["ap2/quiet", "ap3/quiet"]
        for topic in topics:
            box.put(inbox.Message(now_s, topic, b""))
        sent.update(topics)
        for message in box.take(now_s):
            served[message.topic] += 1
            ages.append(now_s - message.received_s)
    assert max(ages) < 0.8
    assert served.total() + len(shed) + len(box) == sent.total()
    assert min(served["ap2/quiet"], served["ap3/quiet"]) > 0.5 * 300


def test_memory_is_bounded_even_if_nothing_is_taken():
    box, _ = make()
    for n in range(200):
        box.put(inbox.Message(0.0, f"ap{n}", bytes(1 << 20)))
    assert len(box) <= inbox.MAX_COST >> 20
