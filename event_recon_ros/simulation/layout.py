"""Builds random scenes: a room seen from a hand or a rail, or a street driven or flown along."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from event_recon_ros.simulation.options import SCENES
from event_recon_ros.simulation.render import SURFACE
from event_recon_ros.simulation.sampling import sample_log_uniform
from event_recon_ros.simulation.scene import Scene
from event_recon_ros.simulation.textures import DEFAULT_TEXTURE_SIZE, TextureAtlas

MAX_SURFACE_COUNT = 64
_SCENE_PROBABILITIES = (0.27, 0.13, 0.04, 0.08, 0.08, 0.09, 0.06, 0.22, 0.03)
_WALL_DISTANCE_M = 4.0
_SKY_DISTANCE_M = 1000.0
_STREET_LENGTH_M = 40.0
_UNBOUNDED_TEXELS = 1e7
_AMPLITUDE_PX = 110
# A sensor smaller than this is taken as a window somewhere in one of this size.
_FULL_VIEW_PX = 260


@dataclass(frozen=True)
class Layout:
    """The kind of scene. One with a camera `height_m` above the ground is a street.

    `oscillation` weighs the camera's oscillation along x, y and z and about them, and `drift` its
    constant velocity. In a room, objects lie from `nearest_fraction` of the wall's distance to the
    wall. `thin_fraction` of them are poles and wires.
    """

    object_count: int
    moving_fraction: float
    oscillation: tuple[float, ...]
    drift: tuple[float, ...] = (0, 0, 0)
    height_m: float = 0.0
    tremor: float = 0.01
    light_spread: float = 0.3
    texel_scale: float = 1.0
    nearest_fraction: float = 0.3
    thin_fraction: float = 0.0
    focal_scale: float = 1.0

    @classmethod
    def sample(cls, rng: np.random.Generator, scene: str = "") -> "Layout":
        """`scene` is one of `SCENES`, or empty for any."""
        scene = scene or rng.choice(SCENES, p=_SCENE_PROBABILITIES)
        count, moving_fraction = int(rng.integers(3, 24)), float(rng.choice([0, 0, 0.3, 1]))
        weights = rng.random(6) * (rng.random(6) < 0.6)
        weights[rng.choice([0, 0, 1, 3, 4])] = 1
        weights /= np.linalg.norm(weights)
        drift, height_m, tremor = np.zeros(3), 0.0, 0.04 * rng.random() ** 2
        if scene == "photo":
            count = 0
        elif scene == "fine":
            count //= 4
        elif scene == "still":
            weights, moving_fraction = 0 * weights, 1
        elif scene == "shake":
            weights, tremor = 0.3 * weights, 0.6
        elif scene in ("slide", "clutter"):
            angle_rad = rng.choice([0, np.pi, rng.uniform(0, 2 * np.pi)])
            drift[:2] = np.cos(angle_rad), np.sin(angle_rad)
            weights *= rng.choice([0, 0.05, 0.3])
            if scene == "clutter":
                count, moving_fraction = int(rng.integers(25, 60)), 0.1 * moving_fraction
        elif scene in ("drive", "fly"):
            count, moving_fraction, drift[2] = 24, 0.1 * moving_fraction, 1
            height_m = rng.uniform(1, 1.7) if scene == "drive" else rng.uniform(2, 4)
            driving = np.array([0.3, 0.02, 0, 0.03, 0.35, 0.01])
            weights = driving if scene == "drive" else 0.7 * weights
        light_spread = rng.uniform(0, 0.6 if rng.random() < 0.88 else 1.5)
        motion = tuple(weights), tuple(drift), height_m, tremor
        return cls(count, moving_fraction, *motion, light_spread, 0.6 if scene == "fine" else 1)


def build_scene(
    rng: np.random.Generator,
    width: int,
    height: int,
    textures: np.ndarray | TextureAtlas,
    layout: Layout,
) -> Scene:
    """`textures` is an atlas, or count x size x size uint8."""
    atlas = textures if isinstance(textures, TextureAtlas) else TextureAtlas.from_textures(textures)
    focal_px = max(width, height, 240) * rng.uniform(0.7, 1.3) * layout.focal_scale
    size_px = np.array([width, height])
    centre_px = (size_px - 1) / 2
    if layout.height_m:
        centre_px += rng.uniform(-0.5, 0.5, 2) * np.maximum(0, _FULL_VIEW_PX - size_px)
    matrix = np.array([[focal_px, 0, centre_px[0]], [0, focal_px, centre_px[1]], [0, 0, 1]])
    surfaces = _sample_appearance(rng, layout, atlas)
    arrange = _arrange_street if layout.height_m else _arrange_room
    travel_m_per_px = arrange(rng, layout, surfaces, size_px, focal_px)
    is_unbounded = surfaces["is_unbounded"] > 0
    for name in ("half_width_texels", "half_height_texels"):
        surfaces[name][is_unbounded] = _UNBOUNDED_TEXELS
    surfaces["is_ellipse"][is_unbounded] = False

    rotation_rad = _AMPLITUDE_PX / focal_px / 2
    translation_m = 1.0 if layout.height_m else _AMPLITUDE_PX * travel_m_per_px
    forward_m = min(0.5, 0.42 * _WALL_DISTANCE_M * layout.nearest_fraction)
    camera = np.array([translation_m, translation_m, forward_m, rotation_rad, rotation_rad, 0.6])
    objects = rng.random((len(surfaces), 4)) * [_AMPLITUDE_PX, _AMPLITUDE_PX, 20, 0.8]
    objects[:, :3] *= surfaces["placement_m"][:, 2:, 2] / focal_px
    objects[is_unbounded | (rng.random(len(surfaces)) >= layout.moving_fraction)] = 0
    camera_motion = _sample_motion(rng, camera * layout.oscillation, layout.tremor)
    surfaces["motion"] = _sample_motion(rng, objects, 0.01)
    if layout.thin_fraction:
        _make_thin(
            rng, surfaces, ~is_unbounded & (rng.random(len(surfaces)) < layout.thin_fraction)
        )
    drift_m_per_px = np.multiply(layout.drift, travel_m_per_px)
    return Scene(width, height, matrix, atlas, surfaces, camera_motion, drift_m_per_px)


def _arrange_room(
    rng: np.random.Generator,
    layout: Layout,
    surfaces: np.ndarray,
    size_px: np.ndarray,
    focal_px: float,
) -> float:
    """Place a wall and the objects before it. Return the camera's metres per px of travel."""
    count, placements_m = len(surfaces), surfaces["placement_m"]
    fractions = rng.uniform(layout.nearest_fraction, 0.92, count - 1)
    distances_m = _WALL_DISTANCE_M * np.append(1, fractions)
    metres_per_px = distances_m / focal_px
    mean_px_per_texel = layout.texel_scale * sample_log_uniform(rng, 0.8, 1.9)
    px_per_texel = mean_px_per_texel * np.exp(rng.uniform(-0.25, 0.5, count))
    placements_m[:] = _sample_orientations(rng, metres_per_px * px_per_texel, rng.random() < 0.65)
    if any(layout.drift):  # the camera would eventually cross a tilted wall
        placements_m[0, 2] = 0
    view_px = max(*size_px, 160)
    for name in ("half_width_texels", "half_height_texels"):
        surfaces[name] = view_px / px_per_texel * (0.01 + 0.3 * rng.random(count) ** 1.5)
    surfaces["is_unbounded"][0] = True
    range_px = size_px / 2 + np.where(layout.drift[:2], 0.55 * view_px, np.float64(_AMPLITUDE_PX))
    if not any(layout.oscillation[:2] + layout.oscillation[3:5]):
        range_px -= np.where(layout.drift[:2], 0, 0.6 * _AMPLITUDE_PX)
    range_m = range_px * metres_per_px[:, None]
    range_m[0] = 0
    placements_m[:, :2, 2] = rng.uniform(-1, 1, (count, 2)) * range_m
    placements_m[:, 2, 2] = distances_m
    surfaces["period_m"][:, :2] = 2 * range_m * (np.abs(layout.drift[:2]) > 1e-6)
    return 0.7 * metres_per_px[0]


def _arrange_street(
    rng: np.random.Generator,
    layout: Layout,
    surfaces: np.ndarray,
    size_px: np.ndarray,
    focal_px: float,
) -> float:
    """Place the sky, the ground and facades beside a free lane. Return metres per px of travel."""
    count, placements_m = len(surfaces), surfaces["placement_m"]
    texel_m = layout.texel_scale * rng.uniform(8, 18, count) / focal_px
    texel_m[:2] *= _SKY_DISTANCE_M / 12, 0.5
    placements_m[:] = _sample_orientations(rng, texel_m, is_upright=True)
    half_sizes_m = rng.uniform(0.15, [2, 2.5], (count, 2))
    surfaces["half_width_texels"], surfaces["half_height_texels"] = half_sizes_m.T / texel_m
    surfaces["is_unbounded"][:2] = surfaces["is_sky"][0] = True
    side = rng.choice([-1, 1], count)
    placements_m[:, 0, 2] = side * (1.5 + half_sizes_m[:, 0] + 7 * rng.random(count) ** 2)
    placements_m[:, 1, 2] = layout.height_m - half_sizes_m[:, 1] - 4 * rng.random(count) ** 3
    placements_m[:, 2, 2] = rng.uniform(0, _STREET_LENGTH_M, count)
    placements_m[0, :, 2] = 0, 0, _SKY_DISTANCE_M
    placements_m[1] = [[texel_m[1] / 2, 0, 0], [0, 0, layout.height_m], [0, 2 * texel_m[1], 0]]
    surfaces["period_m"][2:, 2] = _STREET_LENGTH_M
    return 15 / focal_px


def _make_thin(rng: np.random.Generator, surfaces: np.ndarray, is_thin: np.ndarray) -> None:
    is_vertical = rng.random(len(surfaces)) < 0.65
    width, height = surfaces["half_width_texels"], surfaces["half_height_texels"]
    length = 3 * np.maximum(width, height)
    thickness = length * np.exp(rng.uniform(-5.5, -3.2, len(surfaces)))
    width[is_thin] = np.where(is_vertical, thickness, length)[is_thin]
    height[is_thin] = np.where(is_vertical, length, thickness)[is_thin]


def _sample_orientations(
    rng: np.random.Generator, texel_m: np.ndarray, is_upright: bool
) -> np.ndarray:
    spins_rad, tilts_rad = np.zeros((2, len(texel_m), 3))
    for spin_rad, tilt_rad in zip(spins_rad, tilts_rad, strict=True):
        spin_rad[2] = rng.normal(0, 0.03) if is_upright else rng.uniform(-np.pi, np.pi)
        tilt_rad[:2] = rng.uniform(-0.3, 0.3, 2)
    tilts, spins = (Rotation.from_rotvec(angles).as_matrix() for angles in (tilts_rad, spins_rad))
    return tilts @ spins * texel_m[:, None, None]


def _sample_motion(rng: np.random.Generator, amplitude: np.ndarray, tremor: float) -> np.ndarray:
    """A slow, a medium and a fast sine on each coordinate."""
    shape = (*amplitude.shape, 3)
    weights = np.array([1, 0.25 * rng.random(), tremor])
    radians_per_px = np.array([2.6, 7, 28]) / _AMPLITUDE_PX * rng.uniform(0.7, 1.3, shape)
    phases_rad = rng.uniform(0, 2 * np.pi, shape)
    return np.stack([amplitude[..., None] * weights, radians_per_px, phases_rad], -1)


def _sample_appearance(rng: np.random.Generator, layout: Layout, atlas: TextureAtlas) -> np.ndarray:
    count = layout.object_count + (2 if layout.height_m else 1)
    surfaces = np.zeros(count, SURFACE)
    surfaces["texture"] = rng.integers(len(atlas.mipmaps), size=count)
    surfaces["u0"], surfaces["v0"] = rng.uniform(0.2, 0.8, (2, count)) * atlas.size
    surfaces["is_ellipse"][1:] = rng.random(count - 1) < 0.3
    surfaces["blur_px"] = surfaces["flicker_weight"] = 1
    uniform_probability = np.append(0.1 if layout.object_count else 0, np.full(count - 1, 0.25))
    is_uniform = rng.random(count) < uniform_probability
    gain = np.where(is_uniform, 0.2 * rng.random(count), rng.uniform(0.7, 1, count))
    black = (1 - gain) * rng.random(count) ** np.where(is_uniform, 2, 4)
    illuminance = np.exp(layout.light_spread * rng.standard_normal(count).clip(-2, 2))
    surfaces["gain"], surfaces["black"] = illuminance * gain, illuminance * black
    # Photographs are gamma-encoded, and a weight of 1 makes them approximately linear.
    surfaces["gamma_weight"] = (rng.uniform(0.3, 1.1) + rng.normal(0, 0.2, count)).clip(0, 1)
    surfaces["shade"] = 0.7 * rng.random(count) ** 2
    shade_frequencies = rng.normal(0, 1 / DEFAULT_TEXTURE_SIZE, (2, count)) * layout.texel_scale
    surfaces["shade_per_u"], surfaces["shade_per_v"] = shade_frequencies
    return surfaces
