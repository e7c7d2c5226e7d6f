import os
from pathlib import Path

import pytest
from hypothesis import settings

from event_recon_ros.benchmark.streams import simulate_stream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def report_missing_data(reason):
    """Fail in CI, where a skip would hide that the real-data tests never ran. Skip elsewhere."""
    is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    (pytest.fail if is_ci else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    directory = os.environ.get("EVENT_RECON_DATA")
    if not (directory and Path(directory).is_dir()):
        report_missing_data(f"EVENT_RECON_DATA={directory!r} is not a directory of recordings")
    return Path(directory)


@pytest.fixture(scope="session")
def slider_depth(data):
    return data / "recordings" / "slider_depth"


@pytest.fixture(scope="session")
def baseline_directory(data):
    pytest.importorskip("torch")
    if not (data.parent / "peers").is_dir():
        report_missing_data(f"{data.parent / 'peers'} is not a directory of baseline checkpoints")
    return data.parent / "peers"


@pytest.fixture(scope="session")
def small_stream():
    """Return a calibration, and one second of a 96x64 camera as (pose, events) steps."""
    return simulate_stream(96, 64, events_per_s=90_000, steps=30)
