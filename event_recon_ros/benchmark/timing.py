"""Time and memory measurement."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

WARM_UP_ITERATIONS = 3
Table = dict[str, dict[str, float]]


class Stopwatch:
    """Records the wall time of named blocks. Interleave them, so that they share the same load."""

    def __init__(self) -> None:
        self.times_ms: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start_s = time.perf_counter()
        yield
        self.times_ms[name].append(1000 * (time.perf_counter() - start_s))

    def build_table(self) -> Table:
        """Return each block's percentiles, without the first `WARM_UP_ITERATIONS` times."""
        return {
            name: compute_percentiles_ms(times[WARM_UP_ITERATIONS:] or times[-1:])
            for name, times in self.times_ms.items()
            if times
        }


def compute_percentiles_ms(times_ms: list[float] | np.ndarray) -> dict[str, float]:
    """Return the median and the 99th percentile as a table row."""
    return dict(zip(("median ms", "p99 ms"), np.percentile(times_ms, (50, 99)), strict=True))


def read_memory_mb(process: int | str = "self", field: str = "VmHWM") -> float:
    """Return the peak resident size of `process`, or the current one for `field` VmRSS."""
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(match[1]) * 1024 / 1e6 if match else np.nan
