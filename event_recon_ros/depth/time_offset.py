"""Estimates the offset between the poses' clock and the events' clock from the flow."""

from collections import deque

import numpy as np

from event_recon_ros.depth.camera_motion import PoseHistory
from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.kernels import kernel
from event_recon_ros.time_units import NS_PER_MS

_CANDIDATE_STEP_NS = 10 * NS_PER_MS
_CANDIDATES_NS = np.arange(-20, 21) * _CANDIDATE_STEP_NS
_HISTORY_NS = 1500 * NS_PER_MS
_UPDATE_INTERVAL_NS = 125 * NS_PER_MS
_MIN_STEP_COUNT = 8
_BLOCKS_PER_SIDE = 4
# A minimum is accepted if the cost is `_MIN_COST_RATIO` times as high from this many candidates on.
_PROBE_DISTANCE, _MIN_COST_RATIO = 5, 1.2
# Noisy poses make the cost rough, with spurious minima.
_ROUGHNESS_MARGIN = 3.0
# A pose increment this many times the 90th percentile is a jump, which would dominate the cost.
_JUMP_RATIO = 3.0
_UNKNOWN_STD_S, _ESTIMATED_STD_S = 0.1, 0.01


class TimeOffsetEstimator:
    """Finds the offset at which the poses best predict the mean flow of each image block.

    Each block is modelled with one inverse depth. The offset is observable only while the velocity
    changes, which is also when it affects depth. `offset_ns` is a pose's stamp minus the event time
    of the same instant, or None until it has been observed.
    """

    def __init__(self) -> None:
        self.offset_ns: int | None = None
        self._steps: deque[tuple[int, int, np.ndarray]] = deque()
        self._updated_ns = 0

    @property
    def std_s(self) -> float:
        return _UNKNOWN_STD_S if self.offset_ns is None else _ESTIMATED_STD_S

    def add_flow(self, flow: FlowEstimate, rays: np.ndarray, poses: PoseHistory) -> None:
        """`rays` is the array of `compute_ray_grid` for the flow's grid."""
        steps = self._steps
        if not steps:  # compiles the kernel during a warm-up, and not in the middle of a stream
            _compute_costs(np.zeros((0, 0, 6)), np.zeros((0, 0, 5)))
        steps.append(
            (flow.start_ns, flow.end_ns, _average_blocks(flow.displacement_px, flow.error_px, rays))
        )
        while not 0 <= flow.end_ns - steps[0][1] <= _HISTORY_NS:
            steps.popleft()
        if abs(flow.end_ns - self._updated_ns) >= _UPDATE_INTERVAL_NS:
            self._updated_ns = flow.end_ns
            self._update_offset(poses)

    def _update_offset(self, poses: PoseHistory) -> None:
        reach_ns = int(_CANDIDATES_NS[-1])
        stamps_ns, twists = poses.integrate_twists(
            self._steps[0][0] - reach_ns, self._steps[-1][1] + reach_ns
        )
        steps = [
            step
            for step in self._steps
            if stamps_ns[0] <= step[0] - reach_ns and step[1] + reach_ns <= stamps_ns[-1]
        ]
        if len(steps) < _MIN_STEP_COUNT:
            return
        speeds = np.linalg.norm(np.diff(twists[:, :3], axis=0), axis=1) / np.diff(stamps_ns)
        if speeds.max() > _JUMP_RATIO * np.sort(speeds)[len(speeds) * 9 // 10]:
            return
        intervals_ns = np.array([step[:2] for step in steps]) - stamps_ns[0]
        times_ns = intervals_ns.T[:, None] + _CANDIDATES_NS[:, None]
        start, end = np.stack(
            [np.interp(times_ns, stamps_ns - stamps_ns[0], column) for column in twists.T], -1
        )
        costs = _compute_costs(end - start, np.array([step[2] for step in steps]))
        best = int(costs.argmin())
        if not _PROBE_DISTANCE <= best < len(costs) - _PROBE_DISTANCE:
            return
        probes = costs[np.abs(np.arange(len(costs)) - best) >= _PROBE_DISTANCE]
        roughness = np.median(np.abs(np.diff(costs, 2)))
        if probes.min() > _MIN_COST_RATIO * costs[best] + _ROUGHNESS_MARGIN * roughness:
            before, lowest, after = costs[best - 1 : best + 2] ** 2
            vertex = (before - after) / (2 * (before - 2 * lowest + after))
            self.offset_ns = int(_CANDIDATES_NS[best] + vertex * _CANDIDATE_STEP_NS)


@kernel
def _average_blocks(
    displacement_px: np.ndarray, error_px: np.ndarray, rays: np.ndarray
) -> np.ndarray:
    """Return each block's weighted mean ray (u, v) and ray displacement (u, v), and its weight."""
    height, width = error_px.shape
    blocks = np.zeros((_BLOCKS_PER_SIDE**2, 5))
    for y in range(1, height - 1, 2):
        for x in range(1, width - 1, 2):
            weight = 1 / (0.01 + error_px[y, x] ** 2)
            if not (weight > 0 and rays[y, x, 2] > 0):
                continue
            index = (
                y * _BLOCKS_PER_SIDE // height * _BLOCKS_PER_SIDE + x * _BLOCKS_PER_SIDE // width
            )
            for axis in range(2):
                change = (rays[y, x + 1, axis] - rays[y, x - 1, axis]) * displacement_px[y, x, 0]
                change += (rays[y + 1, x, axis] - rays[y - 1, x, axis]) * displacement_px[y, x, 1]
                blocks[index, axis] += weight * rays[y, x, axis]
                blocks[index, 2 + axis] -= weight * change / 2
            blocks[index, 4] += weight
    for index in range(len(blocks)):
        for column in range(4):
            blocks[index, column] /= max(blocks[index, 4], 1e-9)
    return blocks


@kernel
def _compute_costs(twists: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return each candidate's residual, from candidates x steps x 6 and steps x blocks x 5."""
    costs = np.zeros(len(twists))
    for candidate in range(len(twists)):
        for block in range(blocks.shape[1]):
            parallax_sum = lever_sum = product_sum = 0.0
            for step in range(len(blocks)):
                twist, mean = twists[candidate, step], blocks[step, block]
                u, v, weight = mean[0], mean[1], mean[4]
                lever_x, lever_y = twist[0] - u * twist[2], twist[1] - v * twist[2]
                parallax_x = mean[2] + u * v * twist[3] - (1 + u * u) * twist[4] + v * twist[5]
                parallax_y = mean[3] + (1 + v * v) * twist[3] - u * v * twist[4] - u * twist[5]
                parallax_sum += weight * (parallax_x**2 + parallax_y**2)
                lever_sum += weight * (lever_x**2 + lever_y**2)
                product_sum += weight * (lever_x * parallax_x + lever_y * parallax_y)
            explained = product_sum**2 / lever_sum if product_sum > 0 else 0.0
            # The square root limits the influence of a block that holds a moving object.
            costs[candidate] += np.sqrt(max(0.0, parallax_sum - explained))
    return costs
