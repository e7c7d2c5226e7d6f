from pathlib import Path

import pytest
from builders import EPOCH_NS, BagBuilder, assert_same_events, create_random_events
from hypothesis import given
from hypothesis import strategies as st

from event_recon_ros import InputError
from event_recon_ros.counters import Counters
from event_recon_ros.formats.codecs.event_array import decode_event_array, encode_event_array
from event_recon_ros.formats.codecs.event_messages import create_decoder
from event_recon_ros.formats.codecs.serialization import EventMessage

ROS1, ROS2 = BagBuilder(Path("unwritten.bag")), BagBuilder(Path("unwritten"))


@given(st.sampled_from([ROS1, ROS2]), st.integers(0, 40), st.text("abc_/", max_size=9))
def test_decoding_agrees_with_an_independent_serializer(bag, count, frame_id):
    events = create_random_events(count, start_ns=EPOCH_NS, seed=count)
    data = bag.serialise(bag.event_array(events, frame_id=frame_id, stamp_ns=EPOCH_NS))
    message = decode_event_array(data, bag.is_ros1)
    assert message[:4] == (EPOCH_NS, frame_id, 96, 64)
    assert_same_events(message.events, events)


@given(st.integers(0, 40), st.text("abc_/", max_size=9))
def test_encoding_agrees_with_an_independent_deserializer(count, frame_id):
    events = create_random_events(count, start_ns=EPOCH_NS, seed=count)
    data = encode_event_array(EventMessage(EPOCH_NS, frame_id, 96, 64, events))
    expected = ROS2.event_array(events, frame_id=frame_id, stamp_ns=EPOCH_NS)
    assert ROS2.store.deserialize_cdr(data, "dvs_msgs/msg/EventArray") == expected


@given(
    st.sampled_from([ROS1, ROS2]), st.integers(0, 150), st.binary(max_size=8), st.integers(0, 200)
)
def test_damage_gives_events_or_an_error(bag, offset, garbage, length):
    data = bag.serialise(bag.event_array(create_random_events(8)))
    damaged = (data[:offset] + garbage + data[offset + len(garbage) :])[:length]
    try:
        assert len(decode_event_array(damaged, bag.is_ros1).events) <= len(damaged) / 13
    except InputError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:-1] + b"\x03", "not 3"),
        (lambda data: data[:20] + b"\xff\xff\xff\x7f" + data[24:], "not supported"),
        (lambda data: data[:28] + b"\xff\xff\xff\xff" + data[32:], "cut short"),
    ],
)
def test_an_error_names_its_cause(damage, cause):
    with pytest.raises(InputError, match=cause):
        decode_event_array(
            damage(encode_event_array(EventMessage(0, "", 96, 64, create_random_events(3))))
        )


def test_a_message_without_a_size_needs_a_default():
    data = encode_event_array(EventMessage(0, "", 0, 0, create_random_events(5)))
    arguments = "dvs_msgs/msg/EventArray", False, Counters()
    message = create_decoder(*arguments, default_size=(96, 64))(data)
    assert (message.width, message.height, len(message.events)) == (96, 64, 5)
    with pytest.raises(InputError, match="set width and height"):
        create_decoder(*arguments)(data)
