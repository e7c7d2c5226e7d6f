import threading

import pytest
from builders import create_random_events, get_stream_events

from event_recon_ros import Settings
from event_recon_ros.counters import Counters
from event_recon_ros.live.health import HealthMonitor, InputStatus
from event_recon_ros.live.worker import Worker, WorkerMode


class BlockedWorker:
    """A worker whose `publish` callback blocks, which simulates a slow machine."""

    def __init__(self, may_skip_frames=True, **options):
        self.results, self.counts = [], Counters()
        self.is_blocked, self.is_released = threading.Event(), threading.Event()
        settings, mode = Settings(**options), WorkerMode(may_skip_frames=may_skip_frames)
        self.worker = Worker(settings, self.counts, self.publish, lambda: ["image"], mode)

    def publish(self, result):
        self.is_blocked.set()
        self.is_released.wait()
        self.results.append(result)

    def add_events_while_blocked(self, events):
        self.worker.start()
        self.worker.add_events(events[:4000], 96, 64)
        assert self.is_blocked.wait(60)
        self.worker.add_events(events[4000:], 96, 64)
        self.is_released.set()
        self.worker.finish_stream()
        self.worker.stop()
        return self.counts


def test_a_worker_that_is_behind_skips_frames_not_events(small_stream):
    events, blocked = get_stream_events(small_stream), BlockedWorker(shift_ms=1)
    counts = blocked.add_events_while_blocked(events)
    assert (counts.events, counts.lost_events) == (len(events), 0)
    assert counts.skipped_frames > 800
    assert counts.frames + counts.skipped_frames == pytest.approx(990, abs=1)
    assert blocked.results[-1].t > events.t[-1]


def test_a_worker_that_may_not_skip_computes_every_frame(small_stream):
    blocked = BlockedWorker(may_skip_frames=False, shift_ms=5)
    counts = blocked.add_events_while_blocked(get_stream_events(small_stream))
    assert (counts.skipped_frames, counts.frames) == (0, pytest.approx(198, abs=1))


def test_only_a_full_buffer_loses_events_and_the_level_is_error(small_stream):
    events, blocked = get_stream_events(small_stream), BlockedWorker(buffer_events=10_000)
    health = HealthMonitor(blocked.worker, blocked.counts, "")
    counts = blocked.add_events_while_blocked(events)
    assert (counts.events, counts.lost_events) == (14_000, len(events) - 14_000)
    assert health.get_report(InputStatus()).level == "ERROR"


def test_a_failure_in_the_worker_is_stored_and_does_not_block_callers():
    worker = Worker(Settings(), Counters(), lambda result: 1 / 0, lambda: ["image"], WorkerMode())
    worker.start()
    worker.add_events(create_random_events(1000), 96, 64)
    worker.finish_stream()
    assert str(worker.failure) == "inference failed: ZeroDivisionError: division by zero"
