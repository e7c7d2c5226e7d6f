"""Writes a fit as a ROS calibration file and an image of its coverage."""

from pathlib import Path

import cv2
import numpy as np
import yaml

from event_recon_ros.export.output_file import check_output_file
from event_recon_ros.intrinsics.calibrator import compute_coverage
from event_recon_ros.intrinsics.solver import CameraFit

_COVERAGE_WIDTH_PX = 1000
_CAPTION_HEIGHT_PX = 32


def get_coverage_path(path: Path) -> Path:
    """Return the path of the coverage image for the calibration file `path`."""
    return path.with_name(f"{path.stem}_coverage.png")


def check_output_path(path: Path, overwrite: bool) -> None:
    """Raise `InputError` unless `write_report` may write to `path`."""
    check_output_file(path, (".yaml", ".yml"), overwrite)
    check_output_file(get_coverage_path(path), (".png",), overwrite)


def write_report(fit: CameraFit, path: Path, overwrite: bool = False) -> None:
    """Write the YAML file of `camera_calibration_parsers` at `path`, and the coverage image."""
    check_output_path(path, overwrite)
    camera = fit.calibration
    document = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": "event_camera",
        "camera_matrix": _encode_matrix(camera.matrix),
        "distortion_model": camera.model,
        "distortion_coefficients": _encode_matrix(np.array([camera.distortion])),
        "rectification_matrix": _encode_matrix(np.eye(3)),
        "projection_matrix": _encode_matrix(camera.projection),
    }
    comment = "".join(f"# {line}\n" for line in describe_fit(fit).splitlines())
    get_coverage_path(path).write_bytes(cv2.imencode(".png", draw_coverage(fit))[1].tobytes())
    path.write_text(comment + yaml.safe_dump(document, sort_keys=False, default_flow_style=None))


def describe_fit(fit: CameraFit) -> str:
    """Return two lines: the fit's quality, and the intrinsics with their standard deviations."""
    intrinsics = ", ".join(
        f"{name} {getattr(fit.calibration, name):.2f} +- {std_px:.2f}"
        for name, std_px in zip(("fx", "fy", "cx", "cy"), fit.std_px, strict=True)
    )
    return (
        f"{len(fit.views)} views, RMS reprojection error {fit.rms_error_px:.2f} px, "
        f"coverage {compute_coverage(fit):.0%}\n{intrinsics} px"
    )


def draw_coverage(fit: CameraFit) -> np.ndarray:
    """Return a BGR image of every corner, from green for no error to red for 1 px or more."""
    scale = _COVERAGE_WIDTH_PX / fit.calibration.width
    height_px = round(scale * fit.calibration.height)
    image = np.zeros((height_px + _CAPTION_HEIGHT_PX, _COVERAGE_WIDTH_PX, 3), np.uint8)
    image[:height_px] = 48
    for view, errors_px in zip(fit.views, fit.errors_px, strict=True):
        for (x, y), error in zip((view.pixels + 0.5) * scale, errors_px.tolist(), strict=True):
            colour = 0, 255 * min(1, max(0, 2 - 2 * error)), 255 * min(1, 2 * error)
            cv2.circle(image, (round(x), round(y)), 3, colour, -1, cv2.LINE_AA)
    caption = f"{describe_fit(fit).splitlines()[0]}. Green: 0 px, red: 1 px"
    origin = 8, len(image) - 10
    cv2.putText(image, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,) * 3, 1, cv2.LINE_AA)
    return image


def _encode_matrix(matrix: np.ndarray) -> dict[str, object]:
    return {"rows": matrix.shape[0], "cols": matrix.shape[1], "data": matrix.ravel().tolist()}
