"""Square greyscale textures, from photographs or procedural, and their mipmaps."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.formats.samples import read_gray_image
from event_recon_ros.simulation.sampling import sample_log_uniform

DEFAULT_TEXTURE_SIZE = 256
_PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True)
class TextureAtlas:
    """Each uint8 row of `mipmaps` is one texture's levels, from `size` x `size` down to 1 x 1."""

    mipmaps: np.ndarray
    size: int

    @classmethod
    def from_textures(cls, textures: np.ndarray) -> "TextureAtlas":
        """`textures` is count x size x size uint8, where size is a power of two."""
        return cls(np.stack([_build_mipmaps(texture) for texture in textures]), textures.shape[1])


def find_photos(directory: Path) -> list[Path]:
    """Return the sorted paths of all images below `directory`."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in _PHOTO_SUFFIXES)
    if not paths:
        raise InputError(f"no photographs in {directory}")
    return paths


def load_photos(directory: Path, size: int = DEFAULT_TEXTURE_SIZE) -> np.ndarray:
    """Return the central square of each photograph, as count x size x size uint8."""
    return np.stack([_crop_square(read_gray_image(path), size) for path in find_photos(directory)])


def draw_textures(
    rng: np.random.Generator, count: int, size: int = DEFAULT_TEXTURE_SIZE
) -> np.ndarray:
    """Return count x size x size uint8 textures of overlapping shapes and text."""
    textures = []
    for _ in range(count):
        canvas = np.full((3 * size, 3 * size), rng.integers(20, 236), np.uint8)
        shape_count = sample_log_uniform(rng, 60, 900) * (size / DEFAULT_TEXTURE_SIZE) ** 2
        _draw_shapes(rng, canvas, int(shape_count))
        textures.append(_apply_shading(rng, canvas, size))
    return np.stack(textures)


def draw_varied_textures(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Like `draw_textures`, with sparse, low-contrast, checkerboard and marker textures too."""
    textures = []
    for kind in rng.random(count):
        canvas: np.ndarray = np.full((2 * size, 2 * size), rng.integers(30, 240), np.uint8)
        if kind < 0.12:
            shape = (2 * int(rng.integers(4, 20)),) * 2
            cells = np.indices(shape).sum(0) % 2 if kind < 0.05 else rng.integers(0, 2, shape)
            levels = np.array([rng.integers(20, 90), rng.integers(150, 250)], np.uint8)
            canvas = cv2.resize(levels[cells], canvas.shape, interpolation=cv2.INTER_NEAREST)
        shape_count = sample_log_uniform(rng, *((8, 120) if kind < 0.45 else (120, 2500)))
        _draw_shapes(rng, canvas, int(shape_count))
        contrast = 1 if rng.random() < 0.65 else rng.uniform(0.15, 0.7)
        canvas = cv2.convertScaleAbs(canvas, None, contrast, rng.uniform(40, 220) * (1 - contrast))
        textures.append(_apply_shading(rng, canvas, size))
    return np.stack(textures)


def _build_mipmaps(texture: np.ndarray) -> np.ndarray:
    levels = [texture]
    while len(levels[-1]) > 1:
        smoothed = cv2.GaussianBlur(levels[-1], (5, 5), 0.6)
        levels.append(cv2.resize(smoothed, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([level.ravel() for level in levels])


def _crop_square(photo: np.ndarray, size: int) -> np.ndarray:
    side = min(photo.shape)
    top, left = (photo.shape[0] - side) // 2, (photo.shape[1] - side) // 2
    square = photo[top : top + side, left : left + side]
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA)


def _draw_shapes(rng: np.random.Generator, canvas: np.ndarray, count: int) -> None:
    is_upright = rng.random() < 0.5
    for extent in sorted((sample_log_uniform(rng, 12, 300) for _ in range(count)), reverse=True):
        x, y = rng.integers(0, len(canvas), 2).tolist()
        level = (int(rng.integers(5, 251)),)
        extents = extent, extent * sample_log_uniform(rng, 0.08, 1)
        box = (x, y), extents, float(90 * rng.integers(2) if is_upright else rng.uniform(0, 180))
        kind = rng.random()
        if kind < 0.55:
            cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), level)
        elif kind < 0.8:
            cv2.ellipse(canvas, box, level, -1)
        else:
            text = "".join(map(chr, rng.integers(65, 91, rng.integers(1, 7))))
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(canvas, text, (x, y), font, 0.6 + extent / 100, level, 2 + int(extent / 50))


def _apply_shading(rng: np.random.Generator, canvas: np.ndarray, size: int) -> np.ndarray:
    texture = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA)
    shading = cv2.resize(rng.uniform(0.7, 1, (6, 6)), texture.shape, interpolation=cv2.INTER_CUBIC)
    return (texture * shading.clip(0, 1)).astype(np.uint8)
