"""Renders textured planes. The per-pixel functions compile for both the CPU and CUDA."""

import math
from typing import Any

import numpy as np
from numpy import float32, int32, uint64

from event_recon_ros.kernels import kernel
from event_recon_ros.simulation.device_function import device_function

# One plane of a scene. Its radiance is black + gain * lerp(texel, texel^2, gamma_weight), under
# periodic shading of depth `shade`.
SURFACE = np.dtype(
    [
        # Columns: the two texel steps and the centre, in the world frame.
        ("placement_m", np.float64, (3, 3)),
        # Amplitude, rad per px of travel and phase of three sines, for x, y, z (m) and spin (rad).
        ("motion", np.float64, (4, 3, 3)),
        # Along each axis where this is not 0, a plane that the camera passes reappears ahead.
        ("period_m", np.float64, (3,)),
        ("texture", np.int32),
        # Unbounded planes are drawn first, in their order. The sky also moves with the camera.
        ("is_unbounded", np.int32),
        ("is_sky", np.int32),
        ("is_ellipse", np.int32),
        ("u0", np.float32),
        ("v0", np.float32),
        ("half_width_texels", np.float32),
        ("half_height_texels", np.float32),
        ("black", np.float32),
        ("gain", np.float32),
        ("gamma_weight", np.float32),
        ("shade", np.float32),
        ("shade_per_u", np.float32),
        ("shade_per_v", np.float32),
        ("blur_px", np.float32),
        ("flicker_weight", np.float32),
    ],
    align=True,
)
# One plane at one time, as the float32 columns of a "projection": the row-major homographies from
# (u, v, 1) to depth * (x, y, 1) and back, the bounding box in px, and the key of the draw order.
TO_PIXELS, TO_TEXELS, LEFT, TOP, RIGHT, BOTTOM, SORT_KEY, PROJECTION_SIZE = 0, 9, *range(18, 24)
INVISIBLE = float32(1e30)
BACKGROUND_RADIANCE = float32(0.5)
# A periodic plane grows from a point over this fraction of its period.
_GROWTH_FRACTION = 0.08
# A mip level is sampled while its texels are within this factor of a pixel.
_TEXELS_PER_FOOTPRINT = float32(0.65)
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)


@device_function
def project_surface(
    surface: Any, camera: np.ndarray, travel_px: float, width: int, height: int, out: np.ndarray
) -> None:
    """Fill the projection `out`. `camera` is 3 x 4: K times R transposed, then the position."""
    placement, growth = surface["placement_m"], 1.0
    for axis in range(3):
        offset_m = placement[axis, 2] + _evaluate_motion(surface["motion"], axis, travel_px)
        offset_m -= camera[axis, 3] * (1 - surface["is_sky"])
        period_m = surface["period_m"][axis]
        if period_m > 0:
            start_m = 0.0 if axis == 2 else -period_m / 2
            phase = (offset_m - start_m) / period_m
            phase -= math.floor(phase)
            offset_m = start_m + phase * period_m
            growth = min(growth, 1e-3 + min(phase, 1 - phase) / _GROWTH_FRACTION)
        out[TO_TEXELS + axis] = offset_m
    out[SORT_KEY] = -INVISIBLE if surface["is_unbounded"] else -out[TO_TEXELS + 2]
    spin_rad = _evaluate_motion(surface["motion"], 3, travel_px)
    cosine, sine = growth * math.cos(spin_rad), growth * math.sin(spin_rad)
    for row in range(3):
        per_u = per_v = centre = 0.0
        for axis in range(3):
            per_u += camera[row, axis] * (cosine * placement[axis, 0] - sine * placement[axis, 1])
            per_v += camera[row, axis] * (sine * placement[axis, 0] + cosine * placement[axis, 1])
            centre += camera[row, axis] * out[TO_TEXELS + axis]
        out[3 * row], out[3 * row + 1], out[3 * row + 2] = per_u, per_v, centre
    _invert_homography(out)
    _compute_bounds(surface, width, height, out)


@device_function
def trace_surface(
    projection: np.ndarray, surface: Any, x: float32, y: float32
) -> tuple[float32, float32, float32, float32, float32]:
    """Return u, v, the inverse depth, the coverage, and the pixel's footprint in texels."""
    h = projection
    u, v, inverse_depth = _apply_homography(h, TO_TEXELS, x, y)
    depth = _ONE / inverse_depth
    u, v = u * depth, v * depth
    u_x, u_y = h[TO_TEXELS] - u * h[TO_TEXELS + 6], h[TO_TEXELS + 1] - u * h[TO_TEXELS + 7]
    v_x, v_y = h[TO_TEXELS + 3] - v * h[TO_TEXELS + 6], h[TO_TEXELS + 4] - v * h[TO_TEXELS + 7]
    footprint = math.sqrt(_HALF * (u_x * u_x + u_y * u_y + v_x * v_x + v_y * v_y))
    footprint *= abs(depth) * surface["blur_px"]
    half_width, half_height = surface["half_width_texels"], surface["half_height_texels"]
    unit_u, unit_v = u / half_width, v / half_height
    to_ellipse = (_ONE - math.sqrt(unit_u * unit_u + unit_v * unit_v)) * min(
        half_width, half_height
    )
    to_box = min(half_width - abs(u), half_height - abs(v))
    distance = to_ellipse if surface["is_ellipse"] else to_box
    coverage = min(_ONE, max(_ZERO, _HALF + distance / max(_ONE, footprint)))
    return u + surface["u0"], v + surface["v0"], inverse_depth, coverage, footprint


@device_function
def shade_surface(
    surface: Any, mipmaps: np.ndarray, size: int, u: float32, v: float32, footprint: float32
) -> float32:
    """Return the radiance at texel (u, v), filtered over `footprint` texels."""
    row, offset, level_size = uint64(surface["texture"]), int32(0), int32(size)
    scale, width = _ONE, footprint * _TEXELS_PER_FOOTPRINT
    while width >= float32(2) and level_size > 2:
        offset, level_size = int32(offset + level_size * level_size), int32(level_size >> 1)
        scale, width = scale * _HALF, width * _HALF
    level_u, level_v = (u + _HALF) * scale, (v + _HALF) * scale
    texel = _sample_texture(mipmaps, row, offset, level_size, level_u, level_v)
    if width > _ONE:
        offset, level_size = int32(offset + level_size * level_size), int32(level_size >> 1)
        coarse = _sample_texture(mipmaps, row, offset, level_size, level_u * _HALF, level_v * _HALF)
        texel += min(_ONE, width - _ONE) * (coarse - texel)
    texel += surface["gamma_weight"] * (texel * texel - texel)
    phase = u * surface["shade_per_u"] + v * surface["shade_per_v"]
    wave = abs(abs(phase - float32(int32(phase))) - _HALF) * float32(2)
    # Shading fades out where its period approaches a pixel.
    shade = surface["shade"] / (_ONE + footprint * footprint * float32(2e-4))
    illuminance = _ONE - shade * wave * wave * (float32(3) - wave - wave)
    return illuminance * (surface["black"] + surface["gain"] * texel)


@device_function
def compute_displacement(
    previous: np.ndarray, current: np.ndarray, x: float32, y: float32
) -> tuple[float32, float32]:
    """How far the point at (x, y) has moved between two projections of its plane, or NaN."""
    u, v, inverse_depth = _apply_homography(current, TO_TEXELS, x, y)
    scaled_x, scaled_y, depth = _apply_homography(
        previous, TO_PIXELS, u / inverse_depth, v / inverse_depth
    )
    if not depth * inverse_depth > float32(0.1):
        return float32(math.nan), float32(math.nan)
    return x - scaled_x / depth, y - scaled_y / depth


@kernel
def render_view(
    surfaces: np.ndarray,
    camera: np.ndarray,
    travel_px: float,
    mipmaps: np.ndarray,
    size: int,
    width: int,
    height: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each pixel's radiance, inverse depth and surface index, and the projections."""
    projections = np.empty((len(surfaces), PROJECTION_SIZE), np.float32)
    for index in range(len(surfaces)):
        project_surface(surfaces[index], camera, travel_px, width, height, projections[index])
    radiance = np.full((height, width), BACKGROUND_RADIANCE, np.float32)
    inverse_depths = np.zeros((height, width), np.float32)
    surface_indices = np.zeros((height, width), np.int16)
    traced = np.empty((5, width), np.float32)
    for index in np.argsort(projections[:, SORT_KEY], kind="mergesort"):
        surface, projection = surfaces[index], projections[index]
        left, right = int(projection[LEFT]), int(projection[RIGHT])
        for y in range(int(projection[TOP]), int(projection[BOTTOM])):
            _trace_row(projection, surface, left, right, y, traced)
            for x in range(left, right):
                i = x - left
                inverse_depth, coverage = traced[2, i], traced[3, i]
                if coverage > 0 and inverse_depth > inverse_depths[y, x]:
                    u, v, footprint = traced[0, i], traced[1, i], traced[4, i]
                    shaded = shade_surface(surface, mipmaps, size, u, v, footprint)
                    radiance[y, x] += coverage * (shaded - radiance[y, x])
                    if coverage >= _HALF:
                        inverse_depths[y, x], surface_indices[y, x] = inverse_depth, index
    return radiance, inverse_depths, surface_indices, projections


@kernel
def render_displacement(
    previous: np.ndarray, current: np.ndarray, surface_indices: np.ndarray
) -> np.ndarray:
    """Return H x W x 2: each pixel's displacement between two views' projections."""
    height, width = surface_indices.shape
    displacement_px = np.empty((height, width, 2), np.float32)
    for y in range(height):
        for x in range(width):
            index = surface_indices[y, x]
            displacement_px[y, x, 0], displacement_px[y, x, 1] = compute_displacement(
                previous[index], current[index], float32(x), float32(y)
            )
    return displacement_px


@kernel
def _trace_row(
    projection: np.ndarray, surface: Any, left: int, right: int, y: int, out: np.ndarray
) -> None:
    for i in range(right - left):
        out[0, i], out[1, i], out[2, i], out[3, i], out[4, i] = trace_surface(
            projection, surface, float32(int32(left + i)), float32(y)
        )


@device_function
def _evaluate_motion(motion: np.ndarray, coordinate: int, travel_px: float) -> float:
    total = 0.0
    for sine in range(3):
        if motion[coordinate, sine, 0] != 0:
            angle_rad = motion[coordinate, sine, 1] * travel_px + motion[coordinate, sine, 2]
            total += motion[coordinate, sine, 0] * math.sin(angle_rad)
    return total


@device_function
def _apply_homography(
    h: np.ndarray, start: int, x: float32, y: float32
) -> tuple[float32, float32, float32]:
    return (
        h[start] * x + h[start + 1] * y + h[start + 2],
        h[start + 3] * x + h[start + 4] * y + h[start + 5],
        h[start + 6] * x + h[start + 7] * y + h[start + 8],
    )


@device_function
def _invert_homography(h: np.ndarray) -> None:
    determinant = 0.0
    for column in range(3):
        determinant += np.float64(h[column]) * _compute_cofactor(h, 0, column)
    for row in range(3):
        for column in range(3):
            h[TO_TEXELS + 3 * column + row] = _compute_cofactor(h, row, column) / determinant


@device_function
def _compute_cofactor(h: np.ndarray, row: int, column: int) -> float:
    r1, r2, c1, c2 = 3 * ((row + 1) % 3), 3 * ((row + 2) % 3), (column + 1) % 3, (column + 2) % 3
    return np.float64(h[r1 + c1]) * h[r2 + c2] - np.float64(h[r1 + c2]) * h[r2 + c1]


@device_function
def _compute_bounds(surface: Any, width: int, height: int, out: np.ndarray) -> None:
    left, top, right, bottom = INVISIBLE, INVISIBLE, -INVISIBLE, -INVISIBLE
    behind_count, margin = 0, float32(2) + surface["blur_px"]
    for corner in range(4):
        u = (surface["half_width_texels"] + _ONE) * (_ONE if corner & 1 else -_ONE)
        v = (surface["half_height_texels"] + _ONE) * (_ONE if corner & 2 else -_ONE)
        x, y, depth = _apply_homography(out, TO_PIXELS, u, v)
        behind_count += 1 if depth < float32(1e-3) else 0
        left, right = min(left, x / depth - margin), max(right, x / depth + margin)
        top, bottom = min(top, y / depth - margin), max(bottom, y / depth + margin)
    if 0 < behind_count < 4:
        left, top, right, bottom = _ZERO, _ZERO, float32(width), float32(height)
    left, top = max(left, _ZERO), max(top, _ZERO)
    right, bottom = min(right, float32(width)), min(bottom, float32(height))
    if behind_count == 4 or not (left < right and top < bottom):
        left, top, right, bottom, out[SORT_KEY] = _ZERO, _ZERO, _ZERO, _ZERO, INVISIBLE
    out[LEFT], out[TOP], out[RIGHT], out[BOTTOM] = left, top, right, bottom


@device_function
def _sample_texture(
    mipmaps: np.ndarray, row: uint64, offset: int32, size: int32, u: float32, v: float32
) -> float32:
    """Bilinear, with mirrored repetition. Texel centres lie at half-integers."""
    left, top = int32(math.floor(u - _HALF)), int32(math.floor(v - _HALF))
    weight_u, weight_v = u - _HALF - float32(left), v - _HALF - float32(top)
    x0, x1 = _mirror_index(left, size), _mirror_index(int32(left + 1), size)
    y0 = int32(offset + size * _mirror_index(top, size))
    y1 = int32(offset + size * _mirror_index(int32(top + 1), size))
    upper, lower = float32(mipmaps[row, uint64(y0 + x0)]), float32(mipmaps[row, uint64(y1 + x0)])
    upper += weight_u * (float32(mipmaps[row, uint64(y0 + x1)]) - upper)
    lower += weight_u * (float32(mipmaps[row, uint64(y1 + x1)]) - lower)
    return (upper + weight_v * (lower - upper)) * float32(1 / 255)


@device_function
def _mirror_index(index: int32, size: int32) -> int32:
    last = int32(2 * size - 1)
    wrapped = int32(index & last)
    return min(wrapped, int32(last - wrapped))
