from contextlib import suppress

import numpy as np
import packers
import pytest
from builders import (
    EPOCH_NS,
    MS,
    BagBuilder,
    S,
    assert_same_events,
    concatenate_events,
    create_clustered_events,
    create_random_events,
    shift_events,
    split_events,
)
from hypothesis import given
from hypothesis import strategies as st

from event_recon_ros import Events, InputError
from event_recon_ros.counters import Counters
from event_recon_ros.formats.codecs.event_packet import PacketDecoder, encode_event_packet
from event_recon_ros.formats.codecs.evt2 import Evt2Decoder, Evt21Decoder
from event_recon_ros.formats.codecs.evt3 import Evt3Decoder, encode_evt3
from event_recon_ros.formats.codecs.serialization import EventMessage

WRAP_NS = 2**24 * 1000
SEEDS, EDGES = st.integers(0, 2**16), st.lists(st.integers(0, 900), max_size=12)


def packet(words, sequence=0, encoding="evt3", stamp_ns=0, time_base_ns=0):
    message = EventMessage(stamp_ns, "camera", 96, 64, Events.empty())
    return encode_event_packet(message, sequence, encoding, bytes(words), time_base_ns)


@given(SEEDS, EDGES, st.sampled_from(["evt3", "own evt3", "evt2", "evt21", "swapped"]))
def test_prophesee_words_survive_any_split_and_a_wrap(seed, edges, encoding):
    wrap_ns = WRAP_NS if "evt3" in encoding else 2**34 * 1000
    events = create_clustered_events(300, 60 * MS, wrap_ns - 20 * MS, seed)
    if "evt3" in encoding:
        words, decoder = (
            (packers.pack_evt3 if encoding == "evt3" else encode_evt3)(events),
            Evt3Decoder(),
        )
    elif encoding == "evt2":
        words, decoder = packers.pack_evt2(events), Evt2Decoder()
    else:
        words = packers.pack_evt21(events, encoding == "swapped")
        decoder = Evt21Decoder(words)
    assert_same_events(
        concatenate_events(decoder.decode(part)[0] for part in split_events(words, edges)), events
    )


@given(SEEDS, EDGES, st.sampled_from(["libcaer", "libcaer_cmp", "mono"]))
def test_packets_that_stand_alone_survive_any_split(seed, edges, encoding):
    events, decode = (
        create_clustered_events(300, 60 * MS, 0, seed),
        PacketDecoder(False, Counters()),
    )
    pack = getattr(packers, f"pack_{encoding}")
    found = (
        decode(packet(pack(part), 0, encoding, 0, EPOCH_NS)).events
        for part in split_events(events, edges)
    )
    assert_same_events(concatenate_events(found), shift_events(events, EPOCH_NS))


@given(
    st.binary(max_size=400), st.sampled_from(["evt3", "libcaer", "libcaer_cmp", "mono", "trigger"])
)
def test_any_payload_is_decoded_or_rejected(payload, encoding):
    decode = PacketDecoder(False, Counters())
    decode(packet(packers.pack_evt3(create_random_events(1))))
    for data in (packet(payload, 1, encoding), packet(b"")[:20] + payload, payload):
        with suppress(InputError):
            events = decode(data).events
            assert len(events) <= 6 * len(payload)
            assert np.isin(events.p, (-1, 1)).all()


@given(st.binary(max_size=400))
def test_any_evt2_words_are_safe(payload):
    words = np.frombuffer(
        bytes(3) + b"\x80" + bytes(3) + b"\x80" + payload[: len(payload) // 8 * 8], "<u8"
    ).copy()
    for decoder, each in ((Evt2Decoder(), words.view("<u4")), (Evt21Decoder(words), words)):
        events = decoder.decode(each)[0]
        assert len(events) <= 4 * len(payload)
        assert np.isin(events.p, (-1, 1)).all()


@pytest.mark.parametrize("name", ["a.bag", "b"])
@pytest.mark.parametrize("frame_id", ["", "a", "camera", "four"])
def test_the_layout_is_the_one_that_rosbags_writes(tmp_path, name, frame_id):
    bag, events = BagBuilder(tmp_path / name), create_clustered_events(50, MS, 0, 1)
    data = bag.serialise(bag.packet(packers.pack_evt3(events), 7, EPOCH_NS, frame_id))
    message = PacketDecoder(bag.is_ros1, Counters())(data)
    assert message[:4] == (EPOCH_NS, frame_id, 96, 64)
    assert_same_events(message.events, events)


def test_padding_changes_nothing():
    events = create_clustered_events(300, 60 * MS, 0, 2)
    words = packers.pack_evt3(events)
    padded = np.insert(words, np.arange(0, len(words), 2), packers.PADDING)
    assert_same_events(Evt3Decoder().decode(padded)[0], events)


@pytest.mark.parametrize(
    ("highs", "last_high"),
    [((4095, 0), 4096), ((256, 255), 256), ((256, 255, 257), 257), ((4095, 0, 4095, 1), 4097)],
)
def test_a_wrap_is_told_from_a_glitch(highs, last_high):
    words = [*(0x8000 | high for high in highs), 0x6005, 3, 0x2001]
    assert Evt3Decoder().decode(np.array(words, "<u2"))[0].t.tolist() == [
        (last_high * 4096 + 5) * 1000
    ]


@pytest.mark.parametrize(
    "is_lost",
    [
        lambda index, t_s: index % 3 == 1,
        lambda index, t_s: 16.2 < t_s < 17.3,
        lambda index, t_s: 15.5 < t_s < 51,
    ],
    ids=["every third", "1.1 s around the wrap", "three wraps"],
)
def test_time_stays_right_when_packets_are_lost(is_lost):
    events, counts = create_random_events(8000, 40 * S, start_ns=15 * S), Counters()
    decode, lost = PacketDecoder(False, counts), 0
    for index, part in enumerate(split_events(events, range(10, 8000, 10))):
        if is_lost(index, part.t[0] / S) and index < 799:
            lost += 1
            continue
        data = packet(packers.pack_evt3(part), 5590 + index, stamp_ns=EPOCH_NS + int(part.t[0]))
        assert_same_events(decode(data).events, part)
    assert counts.lost_messages == lost > 0


def test_libcaer_time_crosses_its_rollover():
    events = create_random_events(100, 20 * MS, start_ns=2**31 * 1000 - 10 * MS)
    assert_same_events(
        PacketDecoder(False, Counters())(packet(packers.pack_libcaer(events), 0, "libcaer")).events,
        events,
    )


def test_rising_triggers_are_kept():
    words = np.array([0x8001, 0x6002, 0xA001, 0x6009, 0xA000], "<u2")
    assert Evt3Decoder().decode(words)[1] == [4098 * 1000]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (packet(b"abc"), "whole number"),
        (packet(b"", encoding="evt9"), "evt9"),
        (packet(b"\xff\x4f" * 4_200_000), "over the limit"),
    ],
    ids=["odd", "unknown", "huge"],
)
def test_a_bad_packet_is_explained(data, cause):
    with pytest.raises(InputError, match=cause):
        PacketDecoder(False, Counters())(data)
