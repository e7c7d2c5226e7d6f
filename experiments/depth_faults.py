"""How often depth is wrong under pose faults and with moving objects."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from common import run_parts
from depth_scenes import (
    PoseFault,
    Scene,
    add_noise,
    reconstruct_scene,
    repeat_poses,
    restamp_poses,
    transform_poses,
)

from event_recon_ros import Calibration, Settings
from event_recon_ros.time_units import NS_PER_S

WRONG_RATIO = 1.25
# Pairs of a seed and a speed.
VARIANTS = ((0, 1.0), (1, 0.7), (2, 1.4))
# A fraction is taken of at least this part of the image, so that a few pixels are not 100 %.
_MIN_SCORED_FRACTION = 0.02


class Case(NamedTuple):
    """`min_coverage` is the least fraction of pixels with depth in the last third of the frames."""

    scene: Scene
    fault: PoseFault = list
    min_coverage: float = 0.0


def _ramp(t_s: float, start_s: float, end_s: float) -> float:
    return min(max(t_s, start_s), end_s) - start_s


SLIDE = Scene(1.8, lambda t: (0.6 * t, 0, 0))
OSCILLATION = Scene(3, lambda t: (0.2 * np.sin(2 * np.pi * 0.7 * t), 0, 0))
STOP = Scene(2.6, lambda t: (0.8 * min(t, 1) - 0.8, 0, 0), wall_m=4)
ROTATION = Scene(1.2, lambda _: (0, 0, 0), lambda t: (0, 0.5 * t - 0.3, 0))
CROSSING = Scene(1.8, lambda _: (0, 0, 0), box=lambda t: (0.6 - 0.7 * t, 0, 2), wall_m=4)
FISHEYE = Calibration(240, 180, 105, 105, 119.5, 89.5, "equidistant")
YAW_DRIFT = transform_poses(lambda t: (0, 0, 0, 0, 0.052 * t, 0))


def _add_jump(distance_m: float) -> PoseFault:
    return transform_poses(lambda t: (distance_m * (t > 0.6), 0, 0, 0, 0, 0))


CASES = {
    "exact poses": Case(SLIDE, list, 0.5),
    "stall of 100 ms": Case(
        SLIDE, restamp_poses(lambda ms: 700 + (ms - 700) / 100 if 600 < ms < 700 else ms), 0.5
    ),
    "one stamp 400 ms ahead": Case(SLIDE, restamp_poses(lambda ms: ms + 400 * (ms == 600)), 0.5),
    **{f"jump of {size} m": Case(SLIDE, _add_jump(size), 0.5) for size in (0.02, 0.5, 5)},
    "20 Hz republished at 100 Hz": Case(SLIDE, repeat_poses(5), 0.4),
    "10 Hz republished at 100 Hz": Case(SLIDE, repeat_poses(10), 0.4),
    "position noise of 1 mm": Case(SLIDE, add_noise(0.001, 0), 0.3),
    "orientation noise of 0.1 deg": Case(SLIDE, add_noise(0, np.radians(0.1))),
    "yaw drift of 3 deg/s, reported": Case(
        SLIDE,
        lambda poses: [
            replace(pose, rotation_std_rad=0.052 * abs(pose.t) / NS_PER_S)
            for pose in YAW_DRIFT(poses)
        ],
    ),
    "frozen poses": Case(SLIDE, lambda poses: poses[:80] + repeat_poses(1000)(poses[80:])),
    "oscillation": Case(OSCILLATION, list, 0.4),
    **{
        f"stamps offset by {offset} ms": Case(
            OSCILLATION, restamp_poses(lambda ms, offset=offset: ms + offset), 0.3
        )
        for offset in (-100, -33, 50, 100)
    },
    "rotation": Case(ROTATION),
    "rotation 30 % low, drift of 2 cm/s": Case(
        ROTATION, transform_poses(lambda t: (0.02 * t, 0, 0, 0, -0.15 * t, 0))
    ),
    "crossing box, drift of 2 mm/s": Case(
        CROSSING, transform_poses(lambda t: (0.002 * t, 0, 0, 0, 0, 0))
    ),
    "stop": Case(replace(STOP, box=lambda _: (0, 0, 2)), list, 0.4),
    "stop, box approaches at 0.3 m/s": Case(
        replace(STOP, duration_s=4.6, box=lambda t: (0, 0, 2 - 0.3 * _ramp(t, 1.2, 4.5))), list, 0.3
    ),
    "stop, box approaches at 1 m/s": Case(
        replace(STOP, box=lambda t: (0, 0, 2 - _ramp(t, 1.2, 2.2))), list, 0.3
    ),
    "stop, box enters": Case(
        replace(STOP, box=lambda t: (1.5 - _ramp(t, 1.2, 2.2), 0, 2)), list, 0.3
    ),
    "stop, box leaves": Case(
        replace(STOP, box=lambda t: (0.5 + _ramp(t, 1.2, 2.2), 0, 2)), list, 0.3
    ),
    "stop, illumination triples": Case(replace(STOP, illumination=lambda t: 1 + 2 * (t > 1.5))),
    "slide, box falls": Case(
        replace(SLIDE, wall_m=3, box=lambda t: (0.5, 0.6 * t - 0.6, 1.5)), list, 0.3
    ),
    "yaw drift of 3 deg/s, not reported": Case(SLIDE, YAW_DRIFT),
    "fisheye": Case(replace(SLIDE, position=lambda t: (t, 0, 0), calibration=FISHEYE), list, 0.2),
}


def score_depths(scene: Scene, depths: Iterable[tuple[int, np.ndarray]]) -> dict[str, float]:
    """Return the wrong fraction of finite depths, overall and in the worst frame, and coverage."""
    rows = []
    for t_ns, depth in depths:
        log_ratio = np.abs(np.log(depth / scene.render(t_ns)[1]))
        rows.append([np.mean(log_ratio > np.log(WRONG_RATIO)), np.isfinite(depth).mean()])
    wrong, finite = np.transpose(rows)
    return {
        "wrong": wrong.mean() / max(finite.mean(), _MIN_SCORED_FRACTION),
        "worst frame": (wrong / finite.clip(_MIN_SCORED_FRACTION)).max(),
        "coverage": finite[-len(finite) // 3 :].mean(),
    }


def run_case(case: Case, model: str, seed: int = 0, speed: float = 1.0) -> dict[str, float]:
    scene, settings = replace(case.scene, seed=seed, speed=speed), Settings(model, ("depth",))
    frames = reconstruct_scene(scene, case.fault(scene.get_poses()), settings)
    return score_depths(scene, ((result.t, result.depth) for result, _ in frames))


def score_faults(arguments):
    """The worst of `VARIANTS` for each case."""
    table = {}
    for model in arguments.models:
        for name, case in CASES.items():
            rows = [run_case(case, model, *variant) for variant in VARIANTS]
            table[f"{name}, {model}"] = {
                key: (min if key == "coverage" else max)(row[key] for row in rows)
                for key in rows[0]
            }
    return table


if __name__ == "__main__":
    run_parts({"faults": score_faults}, __doc__)
