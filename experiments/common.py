"""Argument parsing, scenes and scoring for the experiments."""

import argparse
from pathlib import Path

import cv2

from event_recon_ros import Settings
from event_recon_ros.evaluation.evaluator import Evaluator
from event_recon_ros.evaluation.metrics import average_scores
from event_recon_ros.evaluation.protocols import select_evaluation_range
from event_recon_ros.export.tables import format_markdown_table
from event_recon_ros.formats.recording import Recording
from event_recon_ros.simulation.options import Simulation
from event_recon_ros.simulation.recording import SimulatedRecording

RECIPES = Path(__file__).parents[1] / "config" / "train"
# Seeds from this one on are excluded from training.
FIRST_SEED = 9000


def run_parts(parts: dict, description: str) -> None:
    """Print the table that each requested function of `parts` returns for the arguments."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--photos", default="", help="photographs to texture scenes with")
    parser.add_argument("--data", type=Path, help="the directory of real recordings")
    parser.add_argument("--models", nargs="+", default=[Settings.model])
    parser.add_argument("--out", type=Path, default=Path("runs/experiments"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    for name in arguments.parts or parts:
        print(format_markdown_table(parts[name](arguments), name), end="\n\n", flush=True)


def create_simulated_recordings(kinds: tuple[str, ...], photos: str, **options) -> list[Recording]:
    defaults = {"width": 240, "height": 180, "seconds": 1.5, "photos": photos}
    return [
        SimulatedRecording(Simulation(scene=kind, seed=FIRST_SEED + index, **defaults | options))
        for index, kind in enumerate(kinds)
    ]


def score_recordings(
    recordings: list[Recording],
    output: str,
    score_names: tuple[str, ...],
    span_s=(0.7, 1e9),
    **options,
) -> dict[str, float]:
    """Return the mean of each of `score_names` over `recordings`. `options` are settings."""
    settings, recording_scores = Settings(**options), []
    for recording in recordings:
        evaluator, evaluation_range = (
            Evaluator(recording, settings, [settings.model]),
            select_evaluation_range(recording, output, span_s),
        )
        scores = (
            evaluator.score_images(evaluation_range, quick=True)
            if output == "image"
            else getattr(evaluator, f"score_{output}")(evaluation_range)
        )
        recording_scores += scores.by_model.values()
    return {
        name: value
        for name, value in average_scores(recording_scores).items()
        if name in score_names
    }
