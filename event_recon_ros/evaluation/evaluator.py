"""Scores several models on one recording against its ground truth."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

import numpy as np
from tqdm import tqdm

from event_recon_ros.errors import InputError
from event_recon_ros.evaluation.flow_chaining import (
    chain_end_indexed_flows,
    chain_start_indexed_flows,
    resample_to_start_grid,
)
from event_recon_ros.evaluation.fsim import compute_fsim
from event_recon_ros.evaluation.metrics import (
    WarpMeter,
    average_scores,
    compute_brisque,
    compute_image_scores,
    count_omitted_frames,
)
from event_recon_ros.evaluation.motion_metrics import compute_depth_scores, compute_flow_scores
from event_recon_ros.evaluation.protocols import EvaluationRange, has_start_indexed_flow
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame
from event_recon_ros.formats.slicing import slice_events
from event_recon_ros.models.loader import load_models
from event_recon_ros.playback import reconstruct
from event_recon_ros.results import Result
from event_recon_ros.settings import Settings

# The largest `shift_ms`, so that a model steps only at the scored times.
_MAX_SHIFT_MS = 60_000
_COMPARISON_ROW_COUNT = 4
Distance = Callable[[np.ndarray, np.ndarray], float]


@dataclass
class Scores:
    """The scores of one output over `frame_count` frames.

    `by_model[model][score]` is the mean over the frames where that score is finite, and
    `omitted_frames[model][score]` counts the others. Each of `comparison_rows` is a uint8 image:
    the reference frame, then each model's image. `lpips_backbone` is empty without LPIPS.
    """

    evaluation_range: EvaluationRange
    frame_count: int = 0
    by_model: dict[str, dict[str, float]] = field(default_factory=dict)
    omitted_frames: dict[str, dict[str, int]] = field(default_factory=dict)
    comparison_rows: list[np.ndarray] = field(default_factory=list)
    lpips_backbone: str = ""


class Evaluator:
    """Runs each of `models` from the start of `recording`, with the same event filters."""

    def __init__(self, recording: Recording, settings: Settings, models: list[str]) -> None:
        self._recording = recording
        self._settings = {
            name: get_evaluation_settings(replace(settings, model=name)) for name in models
        }

    def score_images(
        self, evaluation_range: EvaluationRange, lpips: Distance | None = None, quick: bool = False
    ) -> Scores:
        """Score at the reference frames' times. `quick` omits FSIM, BRISQUE and the warp error."""
        times_ns = _collect_times(evaluation_range, self._recording.frames())
        scored_ns = list(filter(evaluation_range.has_started, times_ns))
        comparison_ns = scored_ns[:: len(scored_ns) // _COMPARISON_ROW_COUNT + 1]
        rows, comparison_rows, warp_meter = [], [], WarpMeter()
        for frame, results in zip(
            self._recording.frames(), self._run_models(times_ns, "image"), strict=False
        ):
            if not evaluation_range.has_started(frame.t):
                continue
            uint8_images = [self._read_frame(frame), *(result.image for result in results)]
            reference, *images = (image / 255 for image in uint8_images)
            rows.append([compute_image_scores(image, reference) for image in images])
            if not quick:
                warp_errors = warp_meter.compute_errors(uint8_images[0], uint8_images[1:])
                for scores, image, warp_error in zip(rows[-1], images, warp_errors, strict=True):
                    scores["fsim"] = compute_fsim(image, reference)
                    scores["brisque"] = compute_brisque(image)
                    scores["warp"] = warp_error
            if lpips:
                for scores, image in zip(rows[-1], images, strict=True):
                    scores["lpips"] = lpips(image, reference)
            if frame.t in comparison_ns:
                comparison_rows.append(np.hstack(uint8_images))
        return replace(self._average_rows(evaluation_range, rows), comparison_rows=comparison_rows)

    def score_flow(self, evaluation_range: EvaluationRange, intervals: int = 1) -> Scores:
        """Score the displacement over `intervals` frame intervals, on the ground truth's grid.

        A recording without reference frames uses the intervals of its ground truth flow.
        """
        recording, pixels = self._recording, evaluation_range.pixels
        times_ns = _collect_times(evaluation_range, recording.frames()) or _collect_times(
            evaluation_range, recording.flows()
        )
        is_start_indexed = has_start_indexed_flow(recording)
        chain_flows = chain_start_indexed_flows if is_start_indexed else chain_end_indexed_flows
        has_flow_error = [_has_flow_error(model) for model in self._settings]
        ground_truth = recording.flows()
        true_flows: deque[Frame] = deque()
        steps: deque[tuple[np.ndarray, list[Frame]]] = deque(maxlen=intervals)
        rows: list[list[dict[str, float]]] = []
        streams = (
            self._compute_event_masks(times_ns),
            self._run_models(times_ns, "flow", "flow_error"),
        )
        for index, (t_ns, has_event, results) in enumerate(zip(times_ns, *streams, strict=True)):
            span_ns = t_ns - times_ns[max(0, index - 1)]
            flows = [
                Frame(t_ns, partial(_read_flow, result, has_error), span_ns)
                for result, has_error in zip(results, has_flow_error, strict=True)
            ]
            steps.append((has_event, flows))
            start_ns = times_ns[max(0, index - intervals)]
            while (not true_flows or true_flows[-1].t < t_ns) and (
                frame := next(ground_truth, None)
            ):
                true_flows.append(frame._replace(read=partial(self._read_frame, frame)))
            while true_flows and true_flows[0].t <= start_ns:
                true_flows.popleft()
            if index < intervals or not evaluation_range.has_started(start_ns):
                continue
            if (true_px := chain_flows(true_flows, start_ns, t_ns)) is None:
                continue
            masks, flows_by_step = zip(*steps, strict=True)
            event_mask = np.logical_or.reduce(masks)[pixels]
            rows.append([])
            for model_flows in zip(*flows_by_step, strict=True):
                predicted_px = chain_end_indexed_flows(model_flows, start_ns, t_ns)
                assert predicted_px is not None  # a model has a result for every interval
                if is_start_indexed:
                    predicted_px = resample_to_start_grid(predicted_px, true_px)
                rows[-1].append(
                    compute_flow_scores(predicted_px[pixels], true_px[pixels], event_mask)
                )
        return self._average_rows(evaluation_range, rows)

    def score_depth(self, evaluation_range: EvaluationRange) -> Scores:
        """Score at the times of the ground truth depth."""
        times_ns = _collect_times(evaluation_range, self._recording.depths())
        streams = (
            self._compute_event_masks(times_ns),
            self._run_models(times_ns, "depth", "relative_depth"),
        )
        rows = []
        for frame, has_event, results in zip(self._recording.depths(), *streams, strict=False):
            if evaluation_range.has_started(frame.t):
                true_m = self._read_frame(frame)
                rows.append([_score_depth(result, true_m, has_event) for result in results])
        return self._average_rows(evaluation_range, rows)

    def _run_models(self, times_ns: list[int], *outputs: str) -> Iterator[tuple[Result, ...]]:
        streams = [
            reconstruct(self._recording, replace(settings, outputs=outputs), times_ns)
            for settings in self._settings.values()
        ]
        for _ in tqdm(times_ns, outputs[0], disable=None, leave=False):
            yield tuple(map(next, streams))

    def _compute_event_masks(self, times_ns: list[int]) -> Iterator[np.ndarray]:
        """Yield the H x W mask of pixels with an event in the interval before each time."""
        first_ns = [2 * times_ns[0] - times_ns[:2][-1]] if times_ns else []
        for events in slice_events(self._recording, first_ns + times_ns):
            has_event = np.zeros((self._recording.height, self._recording.width), bool)
            has_event[events.y, events.x] = True
            yield has_event

    def _read_frame(self, frame: Frame) -> np.ndarray:
        array, recording = frame.read(), self._recording
        if array.shape[:2] != (recording.height, recording.width):
            raise InputError(
                f"{recording.path} has ground truth of size {array.shape[1]}x{array.shape[0]}, "
                f"but the sensor size is {recording.width}x{recording.height}"
            )
        return array

    def _average_rows(
        self, evaluation_range: EvaluationRange, rows: list[list[dict[str, float]]]
    ) -> Scores:
        """Average `rows[frame_index][model_index]` over the frames."""
        columns = dict(zip(self._settings, zip(*rows, strict=True), strict=False))
        return Scores(
            evaluation_range,
            len(rows),
            {model: average_scores(column) for model, column in columns.items()},
            {model: count_omitted_frames(column) for model, column in columns.items()},
        )


def get_evaluation_settings(settings: Settings) -> Settings:
    """Give a model that cannot take overlapping windows one step per frame, as EVREAL does."""
    if load_models(settings.model)["image"].spec.takes_overlap:
        return settings
    return replace(settings, shift_ms=_MAX_SHIFT_MS)


def _collect_times(evaluation_range: EvaluationRange, frames: Iterator[Frame]) -> list[int]:
    """Return the times of `frames` from the first to the end of `evaluation_range`."""
    return list(
        takewhile(lambda t_ns: not evaluation_range.has_ended(t_ns), (frame.t for frame in frames))
    )


def _has_flow_error(model: str) -> bool:
    """Return False if the flow comes from a separate model, which does not estimate its error."""
    return "flow" not in load_models(model)


def _read_flow(result: Result, has_error: bool) -> np.ndarray:
    """Return the flow, with its expected error as a third channel if `has_error`."""
    assert result.flow is not None
    if has_error and result.flow_error is not None:
        return np.dstack([result.flow, result.flow_error])
    return result.flow


def _score_depth(result: Result, true_m: np.ndarray, has_event: np.ndarray) -> dict[str, float]:
    assert result.depth is not None
    assert result.relative_depth is not None
    return compute_depth_scores(result.depth, result.relative_depth, true_m, has_event)
