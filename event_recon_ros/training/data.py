"""Chooses each new episode: simulated or recorded, for training or for validation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.simulation.episodes import Episode, sample_episode
from event_recon_ros.simulation.textures import TextureAtlas, draw_varied_textures, load_photos
from event_recon_ros.training.recipe import Recipe
from event_recon_ros.training.recorded import RecordedDataset

_TEXTURE_SIZE = 512
_VALIDATION_PERIOD = 20


class TrainingData:
    """One in twenty textures is held out for `validation_atlas`."""

    def __init__(self, recipe: Recipe, spec: ModelSpec, photo_directory: Path | None) -> None:
        self.recipe, self.spec = recipe, spec
        if spec.primary_output == "depth" and not (
            recipe.recordings and recipe.recorded_share == 1
        ):
            raise InputError(
                "metres learned from simulation do not hold in real scenes: output=depth needs "
                "recordings with recorded_share=1; otherwise train relative_depth"
            )
        if spec.primary_output == "displacement" and (
            recipe.mirrors or recipe.rotation_deg or recipe.recordings
        ):
            raise InputError(
                "the refiner needs mirrors=[], and takes no rotation_deg or recordings"
            )
        self.datasets = [RecordedDataset(entry, spec.primary_output) for entry in recipe.recordings]
        for size_px in (stage.size_px for stage in recipe.stages):
            if size_px % spec.size_multiple:
                raise InputError(f"size_px={size_px} is not a multiple of {spec.size_multiple}")
            if any(size_px > dataset.max_size_px for dataset in self.datasets):
                raise InputError(f"size_px={size_px} is larger than a recording")
        rng = np.random.default_rng(recipe.seed)
        textures = draw_varied_textures(rng, recipe.drawn_textures, _TEXTURE_SIZE)
        if photo_directory is not None:
            textures = np.concatenate([textures, load_photos(photo_directory, _TEXTURE_SIZE)])
        is_held_out = np.arange(len(textures)) % _VALIDATION_PERIOD == 1
        self.atlas = TextureAtlas.from_textures(textures[~is_held_out])
        self.validation_atlas = TextureAtlas.from_textures(textures[is_held_out])

    def sample_episode(
        self,
        rng: np.random.Generator,
        size_px: int,
        step_count: int,
        atlas: TextureAtlas,
        scenes: Sequence[str],
    ) -> Episode:
        """`scenes` replaces the recipe's list unless it is empty."""
        scenes = scenes or self.recipe.scenes
        episode = sample_episode(rng, size_px, step_count, atlas, rng.choice(scenes or [""]))
        if self.recipe.thresholds is None:
            return episode
        on, off = rng.normal(*self.recipe.thresholds, 2).clip(0.02)
        return replace(episode, sensor=replace(episode.sensor, on_threshold=on, off_threshold=off))
