"""Reconstruction settings. Standard library only: the launch files import it."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from event_recon_ros.errors import InputError
from event_recon_ros.options import Options, option

OUTPUTS = (
    "image",
    "flow",
    "depth",
    "relative_depth",
    "confidence",
    "stack",
    "flow_error",
    "moving_mask",
    "time_to_contact",
)
STACKING_METHODS = ("sbt", "sbn", "voxel")
REDUCTIONS = ("sum", "latest")
RUNTIME_PARAMETERS = (
    "model",
    "shift_ms",
    "stacking",
    "window_ms",
    "window_events",
    "reduction",
    "smoothing",
)
DEFAULT_FRAME_ID = "event_camera_optical_frame"
_MAX_EVENTS = 200_000_000
_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Settings(Options):
    """The options of a `Reconstructor`. `config/reconstruct.yaml` lists them with descriptions."""

    model: str = option(
        "joint",
        "A bundled model's name, or the path of a model file or of a FireNet or E2VID checkpoint. "
        "Models with different outputs may be listed together, with commas.",
    )
    outputs: tuple[str, ...] = option(("image",), "What to compute.", OUTPUTS)
    shift_ms: float = option(33.0, "Event time from one frame to the next.", within=(0.001, 60_000))
    stacking: str = option(
        "auto",
        "How the window is stacked: by time, by number, or as a voxel grid. "
        "auto is the model's own.",
        ("auto", *STACKING_METHODS),
    )
    window_ms: float = option(33.0, "The length of an sbt or voxel window.", within=(0.001, 60_000))
    window_events: int = option(
        0,
        "The events in an sbn window. 0 is the model's own, such as 0.35 a pixel.",
        within=(0, _MAX_EVENTS),
    )
    reduction: str = option(
        "auto",
        "What a pixel keeps of its events in a channel. auto is sum for sbt and latest for sbn.",
        ("auto", *REDUCTIONS),
    )
    hot_pixels: bool = option(
        True, "Drop the events of pixels that fire far more than their neighbours."
    )
    background_ms: float = option(
        0.0,
        "Drop events with none at a neighbouring pixel in this time before. 0 drops none.",
        within=(0, 60_000),
    )
    roi: tuple[float, ...] = option(
        (), "The part of the sensor to use: left top width height, in pixels."
    )
    downscale: int = option(1, "Merge this many pixels each way into one.", within=(1, 16))
    rectify: bool = option(False, "Remove the lens distortion in the outputs, once it is known.")
    bayer: str = option(
        "none",
        "A colour sensor's filter pattern, from its top left pixel. The image is then RGB.",
        ("none", "rggb", "bggr", "grbg", "gbrg"),
    )
    bits: str = option(
        "8",
        "The bits in each value of the image. 32 is float, with white at 1 and no clipping.",
        ("8", "16", "32"),
    )
    smoothing: float = option(
        0.0,
        "The weight of the previous image, warped by the flow, in each new one. 0.6 suits cgan.",
        within=(0, 0.95),
    )
    tone_mapping: bool = option(
        False, "Stretch the image's contrast and brighten its midtones, for display."
    )
    device: str = option(
        "auto", "Where the model runs. auto is cuda if PyTorch has it.", ("auto", "cpu", "cuda")
    )
    backend: str = option(
        "auto",
        "What runs the model. auto is onnxruntime on a CPU and torch on CUDA.",
        ("auto", "onnxruntime", "torch"),
    )
    threads: int = option(
        0,
        "CPU threads for the model. 0 is one, or two for a sensor of over 500,000 pixels.",
        within=(0, 256),
    )
    buffer_events: int = option(
        4_000_000, "The size of the ring buffers, at 13 bytes an event.", within=(1000, _MAX_EVENTS)
    )
    trim_depth_edges: bool = option(
        True,
        "Remove depth from motion near depth edges, where it is least accurate. False gives "
        "denser depth.",
    )
    camera_mount: tuple[float, ...] = option(
        (),
        "Where the optical frame sits in the frame whose poses are given: x y z in metres, then "
        "a quaternion x y z w. Empty takes it from /tf_static for an Odometry, and a "
        "PoseStamped as the optical frame's own.",
    )

    def select_options(self, options_class: type[_Part]) -> _Part:
        """Build one part's options, a dataclass whose fields are named after settings."""
        dataclass_type: Any = options_class
        return options_class(
            **{spec.name: getattr(self, spec.name) for spec in fields(dataclass_type)}
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.outputs:
            raise InputError(f"outputs must name at least one of {', '.join(OUTPUTS)}")
        mount = self.camera_mount
        if mount and (len(mount) != 7 or abs(sum(part**2 for part in mount[3:]) - 1) > 0.05):
            raise InputError(f"camera_mount must be x y z and a unit quaternion, not {mount}")
        roi = self.roi
        if roi and (len(roi) != 4 or min(roi[2:]) < 1 or any(part < 0 or part % 1 for part in roi)):
            raise InputError(f"roi must be left top width height in whole pixels, not {roi}")
        if self.bayer != "none" and (self.downscale > 1 or any(part % 2 for part in roi[:2])):
            raise InputError("bayer needs a downscale of 1, and a roi that starts on even pixels")
        if self.bayer != "none" and self.bits == "32":
            raise InputError("bayer needs 8 or 16 bits")
        if self.tone_mapping and self.bits != "8":
            raise InputError(f"bits must be 8 while tone_mapping is true, not {self.bits}")
        if (self.device, self.backend) == ("cuda", "onnxruntime"):
            raise InputError("device cuda needs the torch backend, not onnxruntime")
