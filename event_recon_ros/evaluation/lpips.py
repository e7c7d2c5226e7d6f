"""LPIPS (Zhang et al., 2018) of gray images, as a loss and as a score.

The `lpips` package supplies the learned channel weights. Its code is not imported, since it needs
a torchvision build that matches the installed PyTorch.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from event_recon_ros.errors import InputError
from event_recon_ros.models.torch_checkpoint import load_checkpoint

_ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
# A pinned commit keeps the scores reproducible.
REVISION_BY_BACKBONE = {"vgg16": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"}
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Lpips(nn.Module):
    """`backbone` is vgg16, vgg19 or alex, and is downloaded on first use.

    LPIPS has no channel weights for vgg19, so its channels are weighted equally.
    """

    def __init__(self, backbone: str, weights: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        self._is_alex = backbone == "alex"
        self._channel_weights = nn.ParameterList(
            [] if backbone == "vgg19" else _load_channel_weights("alex" if self._is_alex else "vgg")
        )
        weights = weights or _load_backbone_weights(backbone)
        indices = sorted({int(name.split(".")[1]) for name in weights if "features." in name})
        self._kernels, self._biases = (
            nn.ParameterList(weights[f"features.{index}.{kind}"] for index in indices)
            for kind in ("weight", "bias")
        )
        # A gap in the layer indices marks a pooling layer.
        self._pools_after = [index + 2 not in indices for index in indices]
        normalization = torch.tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[..., None, None]
        self._normalization = nn.Parameter(normalization)
        self.requires_grad_(False)

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        """Return the mean distance between two N x 1 x H x W batches in [0, 1]."""
        total = image.new_zeros(())
        pairs = zip(self._extract_features(image), self._extract_features(reference), strict=True)
        for level, (first, second) in enumerate(pairs):
            squared_error = (first - second).square().mean((0, 2, 3))
            total = total + (
                squared_error @ self._channel_weights[level]
                if self._channel_weights
                else squared_error.sum()
            )
        return total

    def compute_distance(self, image: np.ndarray, reference: np.ndarray) -> float:
        """Return the distance between two H x W images in [0, 1]."""
        return float(
            self(*(torch.tensor(array).float()[None, None] for array in (image, reference)))
        )

    def _extract_features(self, image: Tensor) -> list[Tensor]:
        mean, deviation = self._normalization
        features = ((image - mean) / deviation).contiguous(memory_format=torch.channels_last)
        normalized_features, is_pool_due = [], False
        for kernel, bias, pools_after in zip(
            self._kernels, self._biases, self._pools_after, strict=True
        ):
            if is_pool_due:
                features = functional.max_pool2d(features, 3 if self._is_alex else 2, 2)
            stride, padding = (4, 2) if kernel.shape[-1] == 11 else (1, kernel.shape[-1] // 2)
            features, is_pool_due = (
                functional.conv2d(features, kernel, bias, stride, padding).relu(),
                pools_after,
            )
            if pools_after or self._is_alex:
                float_features = features.float()
                normalized_features.append(
                    float_features * (float_features.square().sum(1, keepdim=True) + 1e-10).rsqrt()
                )
        return normalized_features


def _load_backbone_weights(backbone: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if backbone == "alex":
            path = Path(torch.hub.get_dir(), "checkpoints", Path(_ALEXNET_URL).name)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(_ALEXNET_URL, str(path), path.stem[-8:])
            return load_checkpoint(path)
        file = f"timm/{backbone}.tv_in1k", "model.safetensors"
        revision = REVISION_BY_BACKBONE.get(backbone)
        # hf_hub_download may contact the hub even when the pinned revision is cached.
        cached_path = try_to_load_from_cache(*file, revision=revision)
        if isinstance(cached_path, str):
            return safetensors.torch.load_file(cached_path)
        return safetensors.torch.load_file(hf_hub_download(*file, revision=revision))
    except OSError as error:
        raise InputError(f"cannot download the LPIPS backbone {backbone}: {error}") from error


def _load_channel_weights(name: str) -> list[Tensor]:
    package = find_spec("lpips")
    if package is None:
        raise ModuleNotFoundError("No module named 'lpips'", name="lpips")
    path = Path(str(package.origin)).parent / "weights" / "v0.1" / f"{name}.pth"
    return [array.flatten() for array in load_checkpoint(path).values()]
