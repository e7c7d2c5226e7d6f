"""Scores images, flow and depth on simulated scenes that are excluded from training."""

from common import create_simulated_recordings, run_parts, score_recordings

from event_recon_ros import Settings, reconstruct
from event_recon_ros.evaluation.metrics import average_scores, compute_image_scores
from event_recon_ros.time_units import NS_PER_S

SCENE_KINDS = ("handheld", "slide", "clutter", "drive", "fly", "photo")
IMAGE_SCORES = ("matched_ssim", "correlation")


def compare_shifts(arguments):
    """Frames are scored every 100 ms, at which each of these shifts gives one."""
    recordings = create_simulated_recordings(SCENE_KINDS, arguments.photos, fps=10)
    return {
        f"{stacking}, {shift_ms} ms": score_recordings(
            recordings, "image", IMAGE_SCORES, stacking=stacking, shift_ms=shift_ms
        )
        for stacking in ("sbt", "sbn")
        for shift_ms in (5, 33, 100)
    }


def compare_conditions(arguments):
    cases = {
        "default": (SCENE_KINDS, {}),
        "20 px per frame": (SCENE_KINDS, {"speed": 600}),
        "shaken": (("shake",) * 3, {"speed": 150}),
        "dim and noisy": (SCENE_KINDS, {"lag_ms": 3, "noise_hz": 5, "hot_pixel_share": 0.0005}),
    }
    return {
        f"{name}, {model.split('/')[-1]}": score_recordings(
            create_simulated_recordings(kinds, arguments.photos, **options),
            "image",
            IMAGE_SCORES,
            model=model,
        )
        for name, (kinds, options) in cases.items()
        for model in arguments.models
    }


def score_cold_start(arguments):
    recordings = create_simulated_recordings(SCENE_KINDS, arguments.photos)
    return {
        f"frame {frame}": score_recordings(
            recordings, "image", IMAGE_SCORES, span_s=((frame - 0.5) / 30, (frame + 0.5) / 30)
        )
        for frame in (1, 3, 10, 40)
    }


def score_long_run(arguments):
    """Ten minutes with stops of up to 30 s. Frames are grouped by whether the camera moves."""
    (recording,) = create_simulated_recordings(
        ("handheld",),
        arguments.photos,
        seconds=600,
        stops=True,
        fps=1,
        width=128,
        height=96,
        hot_pixel_share=0.0003,
    )
    frames, speeds, rows_by_minute = (
        list(recording.frames()),
        recording.scene_ground_truth.speeds_px_per_s,
        {},
    )
    for frame, result in zip(
        frames, reconstruct(recording, Settings(), (frame.t for frame in frames)), strict=True
    ):
        state = "moving" if speeds[frame.t * len(speeds) // (600 * NS_PER_S) - 1] else "stopped"
        scores = compute_image_scores(result.image / 255, frame.read() / 255)
        row = {f"{state} {name}": scores[name] for name in IMAGE_SCORES} | {
            "mean gray level": result.image.mean()
        }
        rows_by_minute.setdefault(f"minute {(frame.t - 1) // (60 * NS_PER_S) + 1}", []).append(row)
    return {minute: average_scores(rows) for minute, rows in rows_by_minute.items()}


def score_motion(arguments):
    """The odometry has an error of 3 % of each step."""
    rows = {}
    for kind in ("drive", "fly"):
        recordings = create_simulated_recordings(
            (kind,) * 4, arguments.photos, width=346, height=260, odometry_noise=0.03
        )
        depth_scores = ("coverage_masked", "abs_rel_masked", "relative_rank")
        rows[kind] = score_recordings(recordings, "flow", ("aee", "aee_masked")) | score_recordings(
            recordings, "depth", depth_scores
        )
    return rows


if __name__ == "__main__":
    parts = {
        "shifts": compare_shifts,
        "conditions": compare_conditions,
        "cold_start": score_cold_start,
        "long_run": score_long_run,
        "motion": score_motion,
    }
    run_parts(parts, __doc__)
