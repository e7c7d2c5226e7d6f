"""Train models on simulated events, or on recordings."""

import argparse
import time
from pathlib import Path

from event_recon_ros.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe",
        type=Path,
        nargs="+",
        help="YAML recipes, such as config/train/joint.yaml; several train in turn, in OUT/NAME",
    )
    parser.add_argument(
        "--out", type=Path, required=True, help="the run's directory; an unfinished run is resumed"
    )
    parser.add_argument("--photos", type=Path, help="a directory of photographs to use as textures")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--threads", type=int, default=1, help="CPU threads (default: 1)")


def execute(arguments: argparse.Namespace) -> None:
    import cv2
    import torch

    from event_recon_ros.training.checkpoint import MODEL_NAME
    from event_recon_ros.training.distributed import all_reduce_max, get_rank, join_process_group
    from event_recon_ros.training.recipe import load_recipe
    from event_recon_ros.training.trainer import Trainer

    deadline_s = time.monotonic() + 60 * arguments.minutes
    torch.set_num_threads(max(1, arguments.threads))
    cv2.setNumThreads(1)
    torch.set_flush_denormal(True)
    recipes = {path.stem: load_recipe(path) for path in arguments.recipe}
    if len(recipes) < len(arguments.recipe):
        raise InputError("two recipes have the same file name, so they would share a directory")
    with join_process_group() as device:
        for name, recipe in recipes.items():
            directory = arguments.out / name if len(recipes) > 1 else arguments.out
            Trainer(recipe, directory, arguments.photos, device).train(deadline_s)
            if get_rank() == 0:
                print(f"The model is {directory / MODEL_NAME}")
            if all_reduce_max(int(time.monotonic() >= deadline_s), device):
                break
