"""The reader benchmark's files must hold the events that it counts."""

import pytest
from builders import assert_same_events, concatenate_events

from event_recon_ros import Events, open_recording
from event_recon_ros.benchmark import readers


@pytest.mark.parametrize("name", readers._FORMATS)
def test_each_benchmark_file_holds_the_generated_events(tmp_path, name):
    columns, file_format = readers._generate_columns(20_001), readers._FORMATS[name]
    file_format.write(path := tmp_path / f"a{file_format.suffix}", columns)
    t_us, x, y, on = columns.values()
    expected = Events(t_us * 1000, x, y, 2 * on.astype(int) - 1)
    assert_same_events(concatenate_events(open_recording(path).events()), expected)


def test_a_row_has_a_rate_a_ratio_and_two_peaks():
    row = readers.time_readers(50_000, ["NumPy archive"])["NumPy archive"]
    assert set(row) == {"M events/s", "x bare read", "peak MB", "peak MB, 10x events"}
    assert 0 < row["peak MB"] <= row["peak MB, 10x events"]
