"""The time ranges, crops and conventions with which standard sequences are scored."""

import math
from dataclasses import dataclass
from pathlib import Path

from event_recon_ros.formats.mvsec import find_ground_truth
from event_recon_ros.formats.recording import Recording
from event_recon_ros.time_units import NS_PER_S

_FULL_SPAN_S = (0, math.inf)
# EVREAL's ranges.
_IMAGE_SPANS_S: dict[str, tuple[float, float]] = {
    **dict.fromkeys(
        ("boxes_6dof", "calibration", "dynamic_6dof", "poster_6dof", "shapes_6dof"), (5, 20)
    ),
    "office_zigzag": (5, 12),
    "slider_depth": (1, 2.5),
    **dict.fromkeys(("indoor_flying1", "indoor_flying2", "indoor_flying3"), (10, 70)),
    "indoor_flying4": (10, 19.8),
    "outdoor_day1": (0, 60),
    "outdoor_day2": (100, 160),
}
_FLOW_SPANS_S: dict[str, tuple[float, float]] = {"outdoor_day1": (222.4, 240.4)}
# Ground truth indices from tub-rip/event_based_optical_flow. EV-FlowNet's own ranges differ.
_FLOW_INDEX_RANGES = {
    "indoor_flying1": (60, 1340),
    "indoor_flying2": (140, 1500),
    "indoor_flying3": (100, 1711),
    "indoor_flying4": (104, 380),
}
_MVSEC_FLOW_SIDE_PX = 256
_ROWS_ABOVE_HOOD = 190


@dataclass(frozen=True)
class EvaluationRange:
    """The scored times, in seconds after `origin_ns`, and half-open ranges of rows and columns."""

    origin_ns: int
    span_s: tuple[float, float]
    rows: tuple[int, int]
    columns: tuple[int, int]

    @property
    def pixels(self) -> tuple[slice, slice]:
        return slice(*self.rows), slice(*self.columns)

    def has_started(self, t_ns: int) -> bool:
        return t_ns - self.origin_ns >= self.span_s[0] * NS_PER_S

    def has_ended(self, t_ns: int) -> bool:
        return t_ns - self.origin_ns > self.span_s[1] * NS_PER_S

    def __str__(self) -> str:
        (first_s, last_s), (top, bottom), (left, right) = self.span_s, self.rows, self.columns
        end = f"{last_s:g} s" if last_s < math.inf else "the end"
        return f"from {first_s:g} s to {end}, rows {top}-{bottom - 1}, columns {left}-{right - 1}"


def select_evaluation_range(
    recording: Recording, output: str, requested_span_s: tuple[float, float] | None
) -> EvaluationRange:
    """Return the standard range of `output` for the sequence that the file name identifies.

    Other recordings, such as HQF's, are scored in full. `requested_span_s` overrides the times.
    """
    name = recording.path.resolve().stem.lower().removesuffix("_data")
    first_frame = next(recording.seek_to(None).frames(), None)
    origin_ns = min(
        recording.first_event_ns, first_frame.t if first_frame else recording.first_event_ns
    )
    rows, columns = (0, recording.height), (0, recording.width)
    span_s = {"image": _IMAGE_SPANS_S, "flow": _FLOW_SPANS_S}.get(output, {}).get(
        name, _FULL_SPAN_S
    )
    if output == "flow" and name.startswith(("indoor_flying", "outdoor_")):
        rows, columns = _get_center_crop(recording.height), _get_center_crop(recording.width)
        if name.startswith("outdoor"):
            rows = rows[0], min(rows[1], rows[0] + _ROWS_ABOVE_HOOD)
        first, last = _FLOW_INDEX_RANGES.get(name, (0, 0))
        times_ns = (
            [flow.t - flow.span_ns for flow in recording.seek_to(None).flows()] if last else []
        )
        if len(times_ns) > first:
            first_ns, last_ns = times_ns[first], times_ns[: last + 1][-1]
            span_s = (first_ns - origin_ns) / NS_PER_S, (last_ns - origin_ns) / NS_PER_S
    return EvaluationRange(origin_ns, requested_span_s or span_s, rows, columns)


def has_start_indexed_flow(recording: Recording) -> bool:
    """Return whether the ground truth flow is MVSEC's, which lies on an interval's start pixels.

    The flow in bags and in `reference.npz` lies on the end pixels.
    """
    paths = [Path(recording.options.ground_truth), *find_ground_truth(recording.path)]
    return any(path.suffix.lower() in (".npz", ".h5", ".hdf5") for path in paths)


def _get_center_crop(side_px: int) -> tuple[int, int]:
    margin_px = max(0, side_px - _MVSEC_FLOW_SIDE_PX) // 2
    return margin_px, min(side_px, margin_px + _MVSEC_FLOW_SIDE_PX)
