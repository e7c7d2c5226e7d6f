"""Property tests of the ECF, EVT4 and AEDAT decoders."""

import struct
from contextlib import suppress

import numpy as np
import packers
from builders import MS, assert_same_events, concatenate_events, create_clustered_events
from hypothesis import given
from hypothesis import strategies as st

from event_recon_ros import Events, InputError, open_recording
from event_recon_ros.formats.codecs.aedat import Aedat2Decoder, decode_aedat3
from event_recon_ros.formats.codecs.ecf import decode_ecf_chunk
from event_recon_ros.formats.codecs.evt4 import Evt4Decoder


def generate_events(start_us=0):
    return st.builds(
        create_clustered_events,
        count=st.integers(1, 300),
        span_ns=st.sampled_from([2000, MS, 10_000 * MS]),
        start_ns=st.just(start_us * 1000),
        seed=st.integers(0, 1000),
    )


@given(generate_events(2**40), st.integers(0, 2), st.booleans())
def test_ecf_round_trips_in_every_mode(events, mode, has_long_runs):
    events.x += 1900
    if has_long_runs:
        events.y[:], events.p[:] = 2047, 1
    t_us, x, y, on = decode_ecf_chunk(packers.pack_ecf(events, mode))
    assert_same_events(Events(t_us * 1000, x, y, 2 * on - 1), events)


@given(st.integers(0, 255), st.binary(max_size=400))
def test_ecf_rejects_arbitrary_bytes_or_gives_the_stated_count(info, body):
    with suppress(InputError):
        assert {len(column) for column in decode_ecf_chunk(struct.pack("<I", info) + body)} == {
            info >> 2
        }


@given(generate_events(2**34 - 500), st.lists(st.integers(0, 600), max_size=6))
def test_evt4_round_trips_across_a_wrap_however_it_is_split(events, split_indices):
    events.t[0] = (2**34 - 600) * 1000
    decoder, parts = Evt4Decoder(), np.split(packers.pack_evt4(events), sorted(split_indices))
    assert_same_events(concatenate_events(decoder.decode(part)[0] for part in parts), events)


@given(
    generate_events(2**32 - 500),
    st.sampled_from([((240, 180), "DAVIS240C"), ((128, 128), "DVS128")]),
)
def test_aedat2_round_trips_across_a_wrap(tmp_path_factory, events, camera):
    events.t[0] = (2**32 - 600) * 1000
    path = tmp_path_factory.getbasetemp() / "round_trip.aedat"
    path.write_bytes(packers.pack_aedat2(events, *camera))
    assert_same_events(concatenate_events(open_recording(path).events()), events)


@given(generate_events(2**31 - 500), st.integers(1, 200))
def test_aedat3_round_trips_across_an_overflow(tmp_path_factory, events, packet_event_count):
    path = tmp_path_factory.getbasetemp() / "round_trip.aedat"
    path.write_bytes(packers.pack_aedat3(events, packet_event_count))
    assert_same_events(concatenate_events(open_recording(path).events()), events)


@given(st.binary(max_size=400), st.booleans())
def test_word_decoders_give_valid_polarities_for_arbitrary_bytes(data, is_dvs128):
    data = data[: len(data) // 8 * 8]
    for events in (
        Evt4Decoder().decode(np.frombuffer(b"\0\0\0\xe0" + data, "<u4").copy())[0],
        Aedat2Decoder(240, 180, is_dvs128).decode(data),
        decode_aedat3(data, 0),
    ):
        assert len(events) <= 4 * len(data)
        assert set(events.p.tolist()) <= {-1, 1}
