"""The two papers' comparisons and demonstrations, at a scale that one CPU core finishes."""

import sys
from contextlib import redirect_stdout

import cv2
import numpy as np
import torch
import yaml
from common import RECIPES, create_simulated_recordings, run_parts, score_recordings
from nmnist import classify_nmnist

from event_recon_ros import Settings, reconstruct
from event_recon_ros.benchmark.timing import Stopwatch
from event_recon_ros.cli import main
from event_recon_ros.evaluation.metrics import compute_image_scores
from event_recon_ros.export.visualization import add_captions
from event_recon_ros.inference.backend import BackendOptions, create_backend
from event_recon_ros.models.onnx_export import export_model
from event_recon_ros.models.registry import create_network
from event_recon_ros.simulation.layout import Layout
from event_recon_ros.simulation.options import Simulation
from event_recon_ros.simulation.recording import SimulatedRecording
from event_recon_ros.time_units import NS_PER_MS

IMAGE_SCORES = ("psnr", "ssim", "matched_ssim")
SHORT_CGAN = {"iterations": 1500, "size_px": 64, "batch": 8, "learning_rate": [0.003, 0]}
SHORT_E2VIDX = {
    "iterations": 400,
    "size_px": 48,
    "batch": 4,
    "unrolled_steps": 6,
    "learning_rate": [0.005, 0],
}


def train_variant(arguments, name, base, stage, **changes):
    """Train the recipe `base` with `changes`, or reuse that run. Return the model's path."""
    recipe = yaml.safe_load((RECIPES / f"{base}.yaml").read_text())
    recipe |= {
        "stages": [stage],
        "vary_stacking": False,
        "validation_scenes": 1,
        "drawn_textures": 40,
        **changes,
    }
    output_directory = arguments.out / name.replace(" ", "").replace(",", "_")
    (path := output_directory.with_suffix(".yaml")).write_text(yaml.safe_dump(recipe))
    photos = ["--photos", arguments.photos] if arguments.photos else []
    with redirect_stdout(sys.stderr):
        if main(["train", str(path), "--out", str(output_directory), *photos]):
            raise SystemExit(1)
    return str(output_directory / "model.safetensors")


def compare_variants(arguments, base, stage, variants, output="image", score_names=IMAGE_SCORES):
    recordings = create_simulated_recordings(
        ("photo", "handheld", "slide", "photo"), "", seconds=1, fps=15
    )
    return {
        name: score_recordings(
            recordings,
            output,
            score_names,
            (0.5, 1),
            model=train_variant(arguments, f"{base} {name}", base, stage, **changes),
        )
        for name, changes in variants.items()
    }


def compare_stacks(arguments):
    """Counts are those of the paper's 256 x 256 sensor, and scale with the area."""
    variants = {
        f"sbn, 3 channels, {count} events": {"events_per_pixel": count / 256**2}
        for count in (10_000, 30_000, 60_000, 90_000)
    }
    variants["sbn, 1 channel, 30000 events"] = {"channels": 1, "events_per_pixel": 30_000 / 256**2}
    variants["sbt, 3 channels, 33 ms"] = {"stacking": "sbt"}
    return compare_variants(
        arguments,
        "cgan",
        SHORT_CGAN,
        {name: {"losses": {"l1": 1}, **changes} for name, changes in variants.items()},
    )


def compare_losses(arguments):
    variants = {name: {"losses": {name: 1}} for name in ("l1", "l2")}
    variants |= {
        f"cgan + {name}": {"losses": {"adversarial": 1, name: 200}} for name in ("l1", "l2")
    }
    return compare_variants(arguments, "cgan", SHORT_CGAN, variants)


def compare_perceptual_losses(arguments):
    """A step with LPIPS costs twenty times as much, so these three runs are shorter still."""
    variants = {
        "short l1": {"l1": 1},
        "lpips": {"lpips": 1},
        "cgan + lpips": {"adversarial": 1, "lpips": 100},
    }
    stage = SHORT_CGAN | {"iterations": 300, "batch": 4}
    return compare_variants(
        arguments, "cgan", stage, {name: {"losses": weights} for name, weights in variants.items()}
    )


def compare_ablations(arguments):
    variants = {name: {"options": {"width": 8, "variant": name}} for name in ("full", "grp", "sub")}
    return compare_variants(arguments, "e2vidx", SHORT_E2VIDX, variants)


def time_networks(arguments):
    """Milliseconds for a step of each network at the papers' full width, on one thread."""
    rows = {}
    for name in ("e2vid", "e2vidx", "firenet"):
        model = export_model(*create_network(name, {}, 5, "voxel"))
        rows[name] = {}
        for width, height in ((240, 180), (480, 320), (640, 480), (1280, 720)):
            shape, stopwatch = model.spec.get_padded_shape(width, height), Stopwatch()
            backend = create_backend(model, shape, BackendOptions(threads=1))
            for _ in range(3):
                with stopwatch("step"):
                    backend.step(
                        {"planes": np.ones((model.spec.input_channels, *shape), np.float32)}, True
                    )
            rows[name][f"{width}x{height}"] = stopwatch.build_table()["step"]["median ms"]
    return rows


def compare_dynamic_range(arguments):
    """Compare a 30 ms exposure of a fast, unevenly lit scene against the reconstruction."""
    layout = Layout(
        object_count=14, moving_fraction=0, oscillation=(1, 0.3, 0, 0, 0, 0), light_spread=1.6
    )
    recording = SimulatedRecording(
        Simulation(seconds=1, speed=400, seed=2, photos=arguments.photos), layout=layout
    )
    t_ns, render_view = 900 * NS_PER_MS, recording.scene_ground_truth.render_view
    radiance = render_view(t_ns).radiance
    mean_radiance = np.mean(
        [render_view(t_ns + age * NS_PER_MS).radiance for age in range(-15, 16)], 0
    )
    frame = np.rint((mean_radiance * 0.5 / np.median(radiance)).clip(0, 1) * 255) / 255
    (result,) = reconstruct(
        recording, Settings("compact", bits=32, shift_ms=8, window_ms=8), [t_ns]
    )
    ground_truth = cv2.normalize(np.log(radiance + 0.02), None, 0, 1, cv2.NORM_MINMAX)
    unclipped = cv2.normalize(np.log(result.image.clip(0) + 0.05), None, 0, 1, cv2.NORM_MINMAX)
    images = {"8-bit frame": frame, "log of the reconstruction": unclipped}
    strip = (255 * np.hstack([ground_truth, *images.values()])).astype(np.uint8)
    cv2.imwrite(
        str(arguments.out / "hdr.png"), add_captions(strip, ["log of the true radiance", *images])
    )
    return {
        name: {
            "clipped fraction": np.isin(image, (0, 1)).mean(),
            "matched_ssim": compute_image_scores(image, ground_truth)["matched_ssim"],
        }
        for name, image in images.items()
    }


def score_nmnist(arguments):
    if not arguments.data:
        raise SystemExit("nmnist needs --data, a directory that contains nmnist.tar.gz")
    return classify_nmnist(arguments.data / "nmnist.tar.gz", arguments.models)


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {
        "stacks": compare_stacks,
        "losses": compare_losses,
        "perceptual_losses": compare_perceptual_losses,
        "ablations": compare_ablations,
        "timing": time_networks,
        "hdr": compare_dynamic_range,
        "nmnist": score_nmnist,
    }
    run_parts(parts, __doc__)
