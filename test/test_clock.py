import numpy as np
import pytest
from builders import EPOCH_NS, MS, S, create_random_events, shift_events

from event_recon_ros.events.clock import HeaderClock, StampLocator


def generate_packets(duration_ns, packet_ns=10 * MS):
    """Yield packets of equal duration on a sensor clock, each with a header jitter in ns."""
    events, rng = create_random_events(200, packet_ns, start_ns=7 * S), np.random.default_rng(0)
    for elapsed_ns in range(0, duration_ns, packet_ns):
        yield shift_events(events, elapsed_ns), int(rng.integers(-MS, MS))


@pytest.mark.parametrize("step_ms", [20, 200, -200, -600])
def test_a_step_is_followed_without_overshoot(step_ms):
    clock, errors_ns = HeaderClock(), []
    for events, jitter_ns in generate_packets(8 * S):
        start_ns = events.start_ns()
        expected_ns = EPOCH_NS + start_ns + (step_ms * MS if start_ns > 10 * S else 0)
        clock.observe(expected_ns + jitter_ns, events)
        if not 10 * S < start_ns < 10.2 * S:
            errors_ns.append(clock.to_header_ns(start_ns) - expected_ns)
    assert np.abs(errors_ns).max() < 1.5 * MS
    assert clock.step_count == 1


def test_a_delayed_burst_is_not_a_step():
    clock = HeaderClock()
    for events, jitter_ns in generate_packets(5 * S):
        start_ns = events.start_ns()
        sent_ns = 10_200 * MS if 10 * S < start_ns < 10_200 * MS else start_ns
        clock.observe(EPOCH_NS + sent_ns + jitter_ns, events)
        assert clock.to_header_ns(start_ns) - EPOCH_NS == pytest.approx(start_ns, abs=1.5 * MS)
    assert clock.step_count == 0


@pytest.mark.parametrize("is_at_end", [False, True])
def test_arrival_times_locate_the_stamp_in_packets_of_equal_duration(is_at_end):
    locator = StampLocator(not is_at_end)
    for events, jitter_ns in generate_packets(S, 33 * MS):
        header_ns = EPOCH_NS + int(events.t[-1 if is_at_end else 0]) + jitter_ns
        locator.observe(header_ns, events, EPOCH_NS + int(events.t[-1]) + 3 * MS)
        assert locator.is_at_end == is_at_end
