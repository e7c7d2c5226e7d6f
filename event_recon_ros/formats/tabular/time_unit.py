"""Infers the unit of timestamps that a file does not label."""

import logging
from collections.abc import Sequence

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.formats.columns import NS_PER_UNIT, find_epoch_unit
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

# Units differ by a factor of 1,000, so a wrong one usually gives a rate outside this range.
_MIN_EVENTS_PER_S, _MAX_EVENTS_PER_S = 1e3, 1e8
_MAX_PIXEL_RATE_HZ = 200
# A unit under which the whole recording would be shorter is not a plausible alternative.
_MIN_DURATION_S = 0.005
_MIN_ROW_COUNT, _MIN_ROW_COUNT_FOR_CONVENTION = 32, 1000
_log = logging.getLogger(__name__)


def infer_time_unit(
    samples: Sequence[np.ndarray], row_count: int, pixel_count: float, conventional_unit: str = ""
) -> str:
    """Return a key of `NS_PER_UNIT`, or raise an error if none or several fit.

    `samples` are runs of consecutive timestamps out of `row_count`, from a sensor of at least
    `pixel_count` pixels. Unix times identify their unit. Otherwise the candidate is seconds for
    fractional values, and `conventional_unit` or microseconds for integers.
    """
    times = samples[0]
    is_fractional = times.dtype.kind == "f" and bool((times != np.floor(times)).any())
    epoch_unit = find_epoch_unit(float(np.median(times)))
    # An integer near 10^9 or 10^12 is as likely to be a sensor's own microsecond counter.
    if epoch_unit in ("us", "ns") or (epoch_unit and is_fractional):
        return epoch_unit
    unit = "s" if is_fractional else conventional_unit or "us"
    is_conventional = is_fractional or bool(conventional_unit)
    rate = max(_estimate_rate(sample, unit) for sample in samples)
    if len(times) >= _MIN_ROW_COUNT and rate:
        # Cameras resolve microseconds, so whole milliseconds suggest a unit 1,000 times finer.
        steps_ms = (times - times[0]).astype(float) * (NS_PER_UNIT[unit] / NS_PER_MS)
        is_coarse = bool(np.abs(steps_ms - np.rint(steps_ms)).max() < 5e-4)
        is_long = row_count / rate >= (1 if is_coarse else 1000 * _MIN_DURATION_S)
        is_suspect = is_coarse or not is_conventional
        if is_suspect and is_long and 1000 * rate <= _MAX_EVENTS_PER_S:
            raise _build_error(unit, rate)
        max_rate = min(_MAX_EVENTS_PER_S, max(3e6, _MAX_PIXEL_RATE_HZ * pixel_count))
        is_plausible = _MIN_EVENTS_PER_S <= rate <= (max_rate if is_suspect else np.inf)
        if not is_plausible and (is_suspect or len(times) >= _MIN_ROW_COUNT_FOR_CONVENTION):
            raise _build_error(unit, rate)
    _log.info("the timestamps have no stated unit, and are read as %s", unit)
    return unit


def _estimate_rate(times: np.ndarray, unit: str) -> float:
    """Return events per second, robust to outliers and to unsorted rows. 0 if undefined."""
    first, last = np.percentile(times, (5, 95))
    span_s = (last - first) * NS_PER_UNIT[unit] / NS_PER_S
    return 0.9 * len(times) / span_s if span_s > 0 else 0


def _build_error(unit: str, rate: float) -> InputError:
    rates = (
        f"{candidate} gives {rate * NS_PER_UNIT[unit] / scale:,.0f}"
        for candidate, scale in NS_PER_UNIT.items()
        if 1e-3 <= scale / NS_PER_UNIT[unit] <= 1e3
    )
    return InputError(f"its time unit is unclear ({', '.join(rates)} events/s): set time_unit")
