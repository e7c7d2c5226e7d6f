"""Score models against a recording's reference frames, flow and depth."""

import argparse
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from event_recon_ros.cli.flags import add_flags, add_recording, open_recording_from_arguments
from event_recon_ros.errors import USER_ERRORS, InputError, describe_error
from event_recon_ros.settings import Settings

if TYPE_CHECKING:
    from event_recon_ros.evaluation.evaluator import Distance, Evaluator, Scores
    from event_recon_ros.evaluation.protocols import EvaluationRange

_SETTINGS = (
    *("shift_ms", "stacking", "window_ms", "window_events", "reduction", "smoothing"),
    *("hot_pixels", "background_ms", "device", "backend", "threads", "camera_mount"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument(
        "--model",
        dest="models",
        nargs="+",
        action="extend",
        help=f"names or paths (default: {Settings.model})",
    )
    parser.add_argument("--out", type=Path, help="the directory for the table, JSON and image")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier report")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=("image", "flow", "depth"),
        help="(default: all that have ground truth)",
    )
    parser.add_argument(
        "--cut",
        type=float,
        nargs=2,
        metavar=("FROM", "TO"),
        help="seconds to score (default: the sequence's standard range, or all)",
    )
    parser.add_argument(
        "--intervals", type=int, choices=(1, 4), default=1, help="frame intervals for each flow"
    )
    parser.add_argument(
        "--lpips",
        choices=("vgg16", "alex", "none"),
        default="vgg16",
        help="its backbone, downloaded on first use; published tables use alex (default: vgg16)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="omit LPIPS, FSIM, BRISQUE and the warp error"
    )
    add_flags(parser, Settings, only=_SETTINGS)


def execute(arguments: argparse.Namespace) -> None:
    from event_recon_ros.evaluation.evaluator import Evaluator
    from event_recon_ros.evaluation.protocols import select_evaluation_range
    from event_recon_ros.evaluation.report import REPORT_FILES, format_report, write_report

    output_directory, recording = arguments.out, open_recording_from_arguments(arguments)
    if (
        output_directory
        and not arguments.overwrite
        and any((output_directory / name).exists() for name in REPORT_FILES)
    ):
        raise InputError(
            f"{output_directory} contains a report: choose another --out, or add --overwrite"
        )
    evaluator = Evaluator(
        recording, Settings.from_mapping(vars(arguments)), arguments.models or [Settings.model]
    )
    scorers: dict[str, tuple[Callable, Callable]] = {
        "image": (recording.frames, partial(_score_images, evaluator, arguments)),
        "flow": (recording.flows, partial(evaluator.score_flow, intervals=arguments.intervals)),
        "depth": (recording.depths, evaluator.score_depth),
    }
    scores_by_output, warnings = {}, []
    for name in arguments.only or scorers:
        read_ground_truth, compute_scores = scorers[name]
        if next(read_ground_truth(), None):
            scores = compute_scores(
                select_evaluation_range(recording, name, arguments.cut and tuple(arguments.cut))
            )
            if scores.frame_count:
                scores_by_output[name] = scores
            else:
                warnings.append(f"no {name} ground truth {scores.evaluation_range}: set --cut")
    if not scores_by_output:
        cause = "; ".join(warnings) or "no reference frames, flow or depth"
        raise InputError(f"{recording.path} has nothing to score against: {cause}")
    print(format_report(scores_by_output), *warnings, sep="\n")
    if output_directory:
        write_report(scores_by_output, output_directory)


def _score_images(
    evaluator: "Evaluator", arguments: argparse.Namespace, evaluation_range: "EvaluationRange"
) -> "Scores":
    distance = (
        None if arguments.quick or arguments.lpips == "none" else _load_lpips(arguments.lpips)
    )
    scores = evaluator.score_images(evaluation_range, distance, arguments.quick)
    return replace(scores, lpips_backbone=arguments.lpips) if distance else scores


def _load_lpips(backbone: str) -> "Distance | None":
    try:
        from event_recon_ros.evaluation.lpips import Lpips

        return Lpips(backbone).compute_distance
    except USER_ERRORS as error:
        logging.getLogger(__name__).warning("omitting LPIPS: %s", describe_error(error))
        return None
