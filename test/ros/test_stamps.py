"""The stamps of a live node whose events are on a sensor clock."""

import numpy as np
import pytest
from builders import EPOCH_NS, MS, S, create_random_events, split_events
from probe_helpers import (
    create_event_publisher,
    get_stamps_ns,
    wait_for_connection,
    wait_for_events,
)

from event_recon_ros.formats.codecs.event_array import encode_event_array
from event_recon_ros.formats.codecs.serialization import EventMessage


def publish_packets(probe, publisher, events, get_header_ns, packet_ns=33 * MS):
    """Publish each packet once the node has computed a frame from the previous ones."""
    edges = events.t.searchsorted(np.arange(events.t[0] + packet_ns, events.t[-1], packet_ns))
    images = probe.received_messages["image"]
    for index, part in enumerate(split_events(events, edges)):
        publisher.publish(encode_event_array(EventMessage(get_header_ns(part), "", 96, 64, part)))
        probe.wait_until(lambda index=index: len(images) >= index)
    wait_for_events(probe, len(events))


@pytest.fixture
def publisher(probe, start_node):
    probe.subscribe_outputs("image")
    start_node(topic="/dvs/events")
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    return publisher


@pytest.mark.parametrize("stamped_index", [0, -1])
def test_stamps_are_right_whichever_end_of_a_packet_is_stamped(probe, publisher, stamped_index):
    events = create_random_events(50_000, start_ns=7 * S)
    publish_packets(probe, publisher, events, lambda part: EPOCH_NS + int(part.t[stamped_index]))
    assert get_stamps_ns(probe, "image")[-1] - EPOCH_NS == pytest.approx(events.t[-1], abs=MS)
    assert probe.diagnostics["clock_steps"] == "0"


@pytest.mark.parametrize("step_ns", [200 * MS, -600 * MS])
def test_stamps_follow_a_step_of_the_header_clock(probe, publisher, step_ns):
    def get_header_ns(part):
        return EPOCH_NS + int(part.t[0]) + (step_ns if part.t[0] > 9 * S else 0)

    events = create_random_events(100_000, 4 * S, start_ns=7 * S)
    publish_packets(probe, publisher, events, get_header_ns)
    stamps_ns = get_stamps_ns(probe, "image") - EPOCH_NS
    assert stamps_ns[-1] == pytest.approx(events.t[-1] + step_ns, abs=MS)
    assert np.count_nonzero(np.diff(stamps_ns) == 1) <= 1
    assert probe.diagnostics["clock_steps"] == "1"
    reports = probe.received_messages["diagnostics"]
    assert any("has stepped" in report.status[0].message for report in reports)


def test_sync_clock_gives_stamps_at_multiples_of_the_shift(probe, start_node):
    probe.subscribe_outputs("image")
    start_node(topic="/dvs/events", sync="clock")
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    events = create_random_events(50_000, start_ns=7 * S)
    publish_packets(probe, publisher, events, lambda part: EPOCH_NS + int(part.t[-1]))
    stamps_ns = get_stamps_ns(probe, "image")
    assert len(stamps_ns) >= 29
    assert set(stamps_ns % (33 * MS)) == {0}
