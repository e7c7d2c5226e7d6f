"""The accuracy and cost of depth from motion, of time to contact and of stereo depth."""

import time
from dataclasses import replace

import numpy as np
from common import run_parts
from depth_faults import SLIDE, VARIANTS
from depth_scenes import PINHOLE, Scene, reconstruct_scene, simulate_events

from event_recon_ros import (
    Calibration,
    Events,
    Reconstructor,
    Settings,
    StereoReconstructor,
    open_recording,
    reconstruct,
)
from event_recon_ros.depth.stereo_matcher import StereoMatcher
from event_recon_ros.geometry.poses import build_rigid_transform
from event_recon_ros.simulation.sensor import SensorModel
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

APPROACH = Scene(5.2, lambda t: (0, 0, t - 2), box=lambda _: (0, 0, 4), wall_m=12, box_side_m=1.2)
SLIDER_SPEED_M_PER_S, SLIDER_DELAY_NS = 0.318, 157 * NS_PER_MS


def summarize_ratios(ratios: list[np.ndarray]) -> dict[str, float]:
    """Average over frames of estimates divided by their ground truth."""
    errors = [np.nanmean(np.abs(ratio - 1)) for ratio in ratios if np.isfinite(ratio).any()]
    coverage = np.mean([np.isfinite(ratio).mean() for ratio in ratios])
    return {"abs_rel": np.mean(errors) if errors else np.nan, "coverage": coverage}


def open_slider(arguments):
    return open_recording(arguments.data / "recordings" / "slider_depth")


def create_right_camera(left: Calibration, baseline_m: float) -> Calibration:
    return replace(left, to_left_camera=build_rigid_transform((baseline_m, 0, 0), (0, 0, 0, 1)))


def reconstruct_flipped(recording, settings, times_ns, transpose: bool, mirror: bool):
    """Yield the depths of a transposed, then mirrored, recording, on the original's pixels."""
    events, camera = Events.concatenate(list(recording.events())), recording.calibration
    (k1, k2, p1, p2, k3), axes, x, y = camera.distortion, np.eye(4), events.x, events.y
    if transpose:
        camera = Calibration(
            camera.height, camera.width, camera.fy, camera.fx, camera.cy, camera.cx
        )
        x, y, p1, p2, axes = y, x, p2, p1, axes[[1, 0, 2, 3]]
    if mirror:
        camera = replace(camera, cx=camera.width - 1 - camera.cx)
        x, p2, axes = camera.width - 1 - x, -p2, np.diag([-1, 1, 1, 1]) @ axes
    reconstructor = Reconstructor(camera.width, camera.height, settings, frame_times_ns=times_ns)
    reconstructor.set_calibration(replace(camera, distortion=(k1, k2, p1, p2, k3)))
    for pose in recording.poses():
        reconstructor.add_pose(replace(pose, matrix=axes @ pose.matrix @ axes.T))
    for result in reconstructor.stream(Events(events.t, x, y, events.p)):
        depth = result.depth[:, ::-1] if mirror else result.depth
        yield depth.T if transpose else depth


def score_slider(arguments):
    recording, table = open_slider(arguments), {}
    references = {frame.t: frame.read() for frame in recording.depths()}
    orientations = {
        "as recorded": (False, False),
        "mirrored": (False, True),
        "rotated": (True, True),
    }
    for model in arguments.models:
        settings = Settings(model, ("depth",))
        for name, flips in orientations.items():
            depths = reconstruct_flipped(recording, settings, list(references), *flips)
            table[f"{name}, {model}"] = summarize_ratios(
                [
                    (depth / reference)[np.isfinite(reference)]
                    for depth, reference in zip(depths, references.values(), strict=False)
                ]
            )
    return table


def score_shifts(arguments):
    """slider_depth's near pixels from 2.4 to 3.1 s, and its coverage after the final reversal."""
    recording, table = open_slider(arguments), {}
    for model in arguments.models:
        for shift_ms in (33, 100):
            results = list(reconstruct(recording, Settings(model, ("depth",), shift_ms)))
            late = [r.depth for r in results if 2.4 <= (r.t - recording.start_ns) / NS_PER_S <= 3.1]
            table[f"{shift_ms} ms, {model}"] = {
                "pixels nearer than 0.5 m": np.mean([(depth < 0.5).sum() for depth in late]),
                "final coverage": np.isfinite(results[-1].depth).mean(),
            }
    return table


def score_approach(arguments):
    """On the pixels of a 1.2 m box straight ahead, by the time that remains until contact."""
    table = {}
    for model in arguments.models:
        ratios = {}
        for seed, _ in VARIANTS:
            scene, settings = replace(APPROACH, seed=seed), Settings(model, "depth,time_to_contact")
            for result, _ in reconstruct_scene(scene, scene.get_poses(), settings):
                remaining_s = 6 - result.t / NS_PER_S
                is_box = scene.render(result.t)[1] < remaining_s + 1
                if abs(remaining_s - round(remaining_s)) < 0.1 and remaining_s < 3.5:
                    for name in settings.outputs:
                        # At 1 m/s, the depth in metres equals the time to contact in seconds.
                        ratios.setdefault(f"{name} at {remaining_s:.0f} s, {model}", []).append(
                            getattr(result, name)[is_box] / remaining_s
                        )
        table |= {name: summarize_ratios(frames) for name, frames in ratios.items()}
    return table


def score_stereo(arguments):
    """Pixels left of the right camera's view are not scored."""

    def get_visible_ratios(depth, reference, right):
        disparity = right.fx * right.to_left_camera[0, 3] / reference
        return (depth / reference)[np.arange(right.width) > disparity]

    recording, table = open_slider(arguments), {}
    frames = list(recording.depths())
    for model in arguments.models:
        right = create_right_camera(
            recording.calibration, SLIDER_SPEED_M_PER_S * SLIDER_DELAY_NS / NS_PER_S
        )
        matcher, ratios = StereoMatcher(recording.calibration, right), []
        streams = (
            reconstruct(recording, Settings(model), [frame.t + delay_ns for frame in frames])
            for delay_ns in (0, SLIDER_DELAY_NS)
        )
        for frame, *pair in zip(frames, *streams, strict=False):
            depth, _ = matcher.estimate_depth(*matcher.rectify_images(*(r.image for r in pair)))
            ratios.append(get_visible_ratios(depth, frame.read(), right))
        table[f"slider_depth, {model}"] = summarize_ratios(ratios)

        right, ratios = create_right_camera(PINHOLE, 0.1), []
        for seed, speed in VARIANTS:
            scene = replace(SLIDE, box=lambda _: (0.5, 0, 1.2), seed=seed, speed=speed)
            right_scene = replace(
                scene,
                position=lambda t: tuple(np.add(SLIDE.position(t), (0.1, 0, 0))),
                sensor=SensorModel(on_threshold=0.3, off_threshold=0.26, noise_hz=0.5),
            )
            stereo = StereoReconstructor(PINHOLE, right, Settings(model, ("depth",)))
            for packets in zip(simulate_events(scene), simulate_events(right_scene), strict=True):
                ratios += [
                    get_visible_ratios(pair.left.depth, scene.render(pair.left.t)[1], right)
                    for pair in stereo.push_left(packets[0]) + stereo.push_right(packets[1])
                    if pair.left.t > NS_PER_S // 2
                ]
        table[f"simulated, {model}"] = summarize_ratios(ratios)
    return table


def measure_cost(arguments):
    """CPU milliseconds per frame at 346x260. The best of three runs."""
    camera = Calibration(346, 260, 288, 288, 172.5, 129.5)
    scene, table = replace(SLIDE, calibration=camera, seed=1), {}
    packets, poses = simulate_events(scene), scene.get_poses()

    def run_single(model, outputs):
        reconstructor = Reconstructor(346, 260, Settings(model, outputs))
        reconstructor.set_calibration(camera)
        for pose in poses:
            reconstructor.add_pose(pose)
        return (len(reconstructor.push(packet)) for packet in packets)

    def run_stereo(model, outputs):
        right = create_right_camera(camera, 0.1)
        stereo = StereoReconstructor(camera, right, Settings(model, outputs))
        return (len(stereo.push_left(packet) + stereo.push_right(packet)) for packet in packets)

    runs = {
        "flow": (run_single, "flow"),
        "flow and depth": (run_single, "flow,depth"),
        "stereo depth": (run_stereo, "depth"),
    }
    for model in arguments.models:
        row = table[model] = dict.fromkeys(runs, np.inf)
        for name, (run, outputs) in 3 * list(runs.items()):
            frame_counts, start_s = run(model, outputs), time.process_time()
            frame_count = sum(frame_counts)
            row[name] = min(row[name], 1000 * (time.process_time() - start_s) / frame_count)
    return table


if __name__ == "__main__":
    run_parts(
        {
            "slider": score_slider,
            "shifts": score_shifts,
            "approach": score_approach,
            "stereo": score_stereo,
            "cost": measure_cost,
        },
        __doc__,
    )
