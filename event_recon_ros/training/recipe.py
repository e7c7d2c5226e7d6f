"""A training recipe, as read from YAML."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from event_recon_ros.errors import InputError
from event_recon_ros.simulation.options import SCENES

_ImageLoss = Literal["matched", "l1", "l2", "ssim", "correlation", "detail", "temporal", "lpips"]
_Loss = _ImageLoss | Literal["adversarial", "flow", "endpoint"]
_Losses = Annotated[dict[_Loss, PositiveFloat], Field(min_length=1)]
_Scenes = list[Annotated[str, Field(pattern=f"^({'|'.join(SCENES)})$")]]
_Fraction = Annotated[float, Field(ge=0, lt=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Stage(_Strict):
    """The learning rate is interpolated linearly from its first value to its second.

    `losses` and `scenes` replace the recipe's.
    """

    iterations: PositiveInt
    size_px: int = Field(ge=16, le=2048, multiple_of=16)
    batch: PositiveInt
    unrolled_steps: PositiveInt = 1
    learning_rate: tuple[NonNegativeFloat, NonNegativeFloat]
    losses: _Losses | None = None
    scenes: _Scenes = []


class RecordedData(_Strict):
    """A recording with greyscale frames, flow or depth, whichever the model outputs."""

    path: Path
    source: dict[str, Any] = {}
    rows: PositiveInt | None = None
    drop_clipped: bool = False
    max_brisque: float | None = None


class Recipe(_Strict):
    architecture: str = "compact"
    options: dict[str, Any] = {}
    start_from: str = ""
    channels: PositiveInt = 3
    stacking: Literal["sbt", "sbn", "voxel"] = "sbt"
    events_per_pixel: PositiveFloat = 0.35
    vary_stacking: bool = True

    scenes: _Scenes = []
    thresholds: tuple[PositiveFloat, NonNegativeFloat] | None = None
    drawn_textures: int = Field(100, ge=4, le=10_000, multiple_of=2)
    episode_groups: int = Field(6, ge=1, le=1000)
    recordings: list[RecordedData] = []
    recorded_share: float = Field(0.5, gt=0, le=1)
    mirrors: list[Literal["across", "down", "diagonal"]] = ["across", "down", "diagonal"]
    rotation_deg: NonNegativeFloat = 0

    losses: _Losses = {"matched": 1}
    lpips_backbone: Literal["vgg16", "vgg19", "alex"] = "vgg16"
    lpips_frames: PositiveInt | None = None
    discriminator_width: PositiveInt = 64
    optimiser: Literal["muon", "adam"] = "muon"
    betas: tuple[_Fraction, _Fraction] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0.02
    warm_up_iterations: PositiveInt = 50

    seed: int = Field(0, ge=0)
    precision: Literal["bfloat16", "float32"] = "bfloat16"
    compile: bool = False
    checkpoint_iterations: PositiveInt = 1000
    validation_scenes: PositiveInt = 16
    stages: list[Stage] = Field(min_length=1)

    @property
    def iterations(self) -> int:
        return sum(stage.iterations for stage in self.stages)

    def get_losses(self, stage: Stage) -> dict[Any, float]:
        return stage.losses or self.losses

    def uses_loss(self, name: str) -> bool:
        return any(name in self.get_losses(stage) for stage in self.stages)

    def get_stage(self, iteration: int) -> tuple[Stage, float]:
        """The stage that holds an iteration, and the learning rate there."""
        warm_up = min(1, (iteration + 1) / self.warm_up_iterations)
        for stage in self.stages:
            if iteration < stage.iterations:
                first, last = stage.learning_rate
                return stage, warm_up * (first + (last - first) * iteration / stage.iterations)
            iteration -= stage.iterations
        raise IndexError("the recipe has ended")


def load_recipe(path: Path) -> Recipe:
    try:
        recipe = Recipe.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, item['loc'])) or 'top level'}: {item['msg']}"
            for item in error.errors()
        )
        raise InputError(f"{path}: {'; '.join(problems)}") from error
    for entry in recipe.recordings:
        entry.path = path.parent / entry.path.expanduser()
    return recipe
