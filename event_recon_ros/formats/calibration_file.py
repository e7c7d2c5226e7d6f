"""Calibration files: ROS, OpenCV, Kalibr and DSEC YAML, and the Event Camera Dataset's text."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import dirname
from typing import IO, Any

import numpy as np
import yaml
from numpy.typing import ArrayLike

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.events.batch import check_sensor_size
from event_recon_ros.formats.columns import split_words
from event_recon_ros.formats.tables import parse_row, read_preamble, read_rows, split_header
from event_recon_ros.formats.topics import get_stereo_side
from event_recon_ros.geometry.calibration import Calibration

_MAX_FILE_BYTES = 1 << 20
# Nested aliases expand exponentially.
_MAX_YAML_ALIASES = 16
# `Calibration` has no skew term. Ignoring one this small moves a pixel by under half a pixel.
_MAX_SKEW_PX = 0.5
_ROS_MODEL_OF_ALIAS = {
    **dict.fromkeys(("", "none", "radtan"), "plumb_bob"),
    **dict.fromkeys(("equi", "fisheye"), "equidistant"),
}
_TEXT_COLUMNS = ["fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3"]
_MALFORMED_ERRORS = (yaml.YAMLError, TypeError, ValueError, OverflowError, RecursionError)
_log = logging.getLogger(__name__)


class _OpenCvLoader(yaml.SafeLoader):
    """Reads `!!opencv-matrix` nodes as plain mappings."""


_OpenCvLoader.add_constructor(
    "tag:yaml.org,2002:opencv-matrix", yaml.SafeLoader.yaml_constructors["tag:yaml.org,2002:map"]
)


def load_calibration(
    path: Path, camera: str, width: int = 0, height: int = 0, topic: str = ""
) -> Calibration:
    """Load one camera's calibration from a YAML or text file.

    `width` and `height` (pixels) are required for a text file, which states no size. Of several
    cameras, the one whose `rostopic` is `topic`, or is in its namespace, is selected. Otherwise
    the side that `topic` names decides, and then `camera` ("left" or "right").
    """
    path = path.expanduser()
    if path.suffix.lower() not in (".yaml", ".yml"):
        with wrap_input_errors(path):
            return _load_text(path, width, height)
    with path.open("rb") as file:
        return read_calibration_yaml(file, camera, str(path), topic)


def read_calibration_yaml(
    file: IO[bytes], camera: str, origin: str, topic: str = ""
) -> Calibration:
    """`load_calibration` for an open YAML file, which errors name as `origin`."""
    try:
        document = _load_yaml(file)
        if isinstance(document.get("intrinsics"), dict):
            document = _convert_dsec_to_kalibr(document)
        if "cam0" in document:
            return _load_kalibr_chain(document, get_stereo_side(topic) or camera, topic)
        return _load_ros_camera(document)
    except KeyError as error:
        raise InputError(
            f"{origin} is not a ROS, OpenCV, Kalibr or DSEC calibration: it lacks {error}"
        ) from error
    except (*_MALFORMED_ERRORS, AttributeError) as error:
        raise InputError(f"{origin} is not a usable calibration: {error}") from error


def build_calibration(
    width: int, height: int, matrix: ArrayLike, distortion: ArrayLike, model: object = ""
) -> Calibration:
    """Build a calibration from a 3 x 3 camera matrix in pixels, stored by rows or by columns.

    `model` is a ROS or Kalibr distortion model. Without one, OpenCV's convention applies.
    """
    check_sensor_size(width, height)
    values = np.asarray(matrix, float).ravel()
    if len(values) != 9:
        raise InputError(f"camera_matrix must have 9 values, not {len(values)}")
    rows = values.reshape(3, 3)
    (fx, skew, cx), (zero, fy, cy), last_row = (rows.T if rows[2, :2].any() else rows).tolist()
    if zero or last_row != [0, 0, 1] or not abs(skew) <= _MAX_SKEW_PX:
        raise InputError(f"camera_matrix must be fx 0 cx 0 fy cy 0 0 1, not {values.tolist()}")
    coefficients = tuple(np.asarray(distortion, float).ravel().tolist())
    name = str(model or "").strip().lower()[:40]
    if not name and any(coefficients[5:]):
        name = "rational_polynomial"
    name = _ROS_MODEL_OF_ALIAS.get(name, name)
    return Calibration(width, height, fx, fy, cx, cy, name, coefficients)


def build_kalibr_calibration(camera: Mapping[str, Any]) -> Calibration:
    """Build a calibration from one camera's keys in Kalibr's layout, which M3ED also uses."""
    if str(camera.get("camera_model", "pinhole")).lower() != "pinhole":
        raise InputError(f"camera_model must be pinhole, not {camera['camera_model']}")
    width, height = map(int, camera["resolution"])
    matrix, distortion = _build_matrix(camera["intrinsics"]), camera.get("distortion_coeffs", ())
    return build_calibration(width, height, matrix, distortion, camera.get("distortion_model"))


def _build_matrix(intrinsics: Sequence[float]) -> list[float]:
    fx, fy, cx, cy = intrinsics
    return [fx, 0, cx, 0, fy, cy, 0, 0, 1]


def _load_text(path: Path, width: int, height: int) -> Calibration:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError("a calibration file must be under 1 MiB")
    rows = [parse_row(path, row, ["number"] * len(row.fields)) for row in read_rows(path)]
    values = [float(number) for row in rows for number in row]
    if not (width and height):
        raise InputError("the file states no sensor size: set width and height")
    headers = (["".join(split_words(n)) for n in split_header(x)] for x in read_preamble(path))
    names = next((names for names in headers if {"fx", "cx"} <= set(names)), None)
    if (
        names
        and (names := [name for name in names if name in _TEXT_COLUMNS])
        != _TEXT_COLUMNS[: len(names)]
    ):
        if len(set(names)) != len(values) or not set(names) >= set(_TEXT_COLUMNS[:4]):
            raise InputError(f"the header must name each value as one of {' '.join(_TEXT_COLUMNS)}")
        value_of_name = dict(zip(names, values, strict=False))
        values = [value_of_name.get(name, 0.0) for name in _TEXT_COLUMNS]
    elif len(values) >= 9 and values[3] * values[1] == 0 and values[8] == 1:
        return build_calibration(width, height, values[:9], values[9:])
    if len(values) not in (4, 8, 9):
        raise InputError("expected fx fy cx cy and 0, 4 or 5 distortion coefficients")
    return build_calibration(width, height, _build_matrix(values[:4]), values[4:])


def _load_yaml(file: IO[bytes]) -> dict[str, Any]:
    content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise InputError("a calibration file must be under 1 MiB")
    # OpenCV's version directive is not valid YAML.
    content = content.replace(b"%YAML:1.0", b"")
    events = yaml.parse(content, _OpenCvLoader)
    if sum(isinstance(event, yaml.AliasEvent) for event in events) > _MAX_YAML_ALIASES:
        raise InputError(f"it has more than {_MAX_YAML_ALIASES} YAML aliases")
    document = yaml.load(content, _OpenCvLoader)
    if not isinstance(document, dict):
        raise InputError("it is not a YAML mapping")
    return document


def _load_ros_camera(document: dict[str, Any]) -> Calibration:
    def get_values(key: str) -> Any:
        return document[key]["data"] if isinstance(document[key], dict) else document[key]

    matrix, distortion = get_values("camera_matrix"), get_values("distortion_coefficients")
    width, height = int(document["image_width"]), int(document["image_height"])
    is_fisheye = document.get("fisheye_model") == 1  # written by OpenCV's calibration tutorial
    model = "fisheye" if is_fisheye else document.get("distortion_model")
    return build_calibration(width, height, matrix, distortion, model)


def _convert_dsec_to_kalibr(document: dict[str, Any]) -> dict[str, Any]:
    """DSEC's `cam_to_cam.yaml` has its event cameras at cam0 (left) and cam3 (right)."""
    return {
        f"cam{index}": {
            **document["intrinsics"][f"cam{index}"],
            "intrinsics": document["intrinsics"][f"cam{index}"]["camera_matrix"],
            "rostopic": {0: "left", 3: "right"}.get(index, ""),
            "T_cn_cnm1": document.get("extrinsics", {}).get(f"T_{index}{index - 1}"),
        }
        for index in range(4)
        if f"cam{index}" in document["intrinsics"]
    }


def _load_kalibr_chain(document: dict[str, Any], side: str, topic: str) -> Calibration:
    cameras = {
        int(key[3:]): value for key, value in document.items() if re.fullmatch(r"cam\d+", str(key))
    }
    index = _select_camera(cameras, side, topic)
    if len(cameras) > 1:
        _log.info("using the calibration of cam%d for %s", index, topic or f"the {side} camera")
    calibration = build_kalibr_calibration(cameras[index])
    left_index = _select_camera(cameras, "left", topic.replace("right", "left"))
    first, last = sorted((left_index, index))
    links = [cameras.get(link, {}).get("T_cn_cnm1") for link in range(first + 1, last + 1)]
    if not links or not all(links):
        return calibration
    first_to_last = np.eye(4)
    for link in links:  # each takes points from camera n - 1 to camera n
        first_to_last = np.array(link, float).reshape(4, 4) @ first_to_last
    to_left = np.linalg.inv(first_to_last) if index == last else first_to_last
    return replace(calibration, to_left_camera=to_left)


def _select_camera(cameras: dict[int, Any], side: str, topic: str) -> int:
    topic = topic.strip("/")
    rostopics = {index: str(cameras[index].get("rostopic", "")).strip("/") for index in cameras}
    # Kalibr calibrates from images, so `rostopic` is usually a sibling of the event topic.
    for matches in (
        [index for index, name in rostopics.items() if name and name == topic],
        [index for index, name in rostopics.items() if dirname(name) == dirname(topic) != ""],
    ):
        if len(matches) == 1:
            return matches[0]
    on_side = [index for index, name in rostopics.items() if get_stereo_side(name) == side]
    index = min(on_side, default=int(side == "right"))
    if index not in cameras:
        raise InputError(f"it has no cam{index} for camera={side}")
    return index
