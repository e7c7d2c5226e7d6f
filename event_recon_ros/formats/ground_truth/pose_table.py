"""Ground truth poses in a text table, such as TUM's, EuRoC's or a `rostopic echo -p` dump."""

import logging
import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from event_recon_ros.errors import InputError
from event_recon_ros.formats.columns import (
    NS_PER_UNIT,
    TIME_WORDS,
    find_epoch_unit,
    parse_time_unit,
    split_words,
)
from event_recon_ros.formats.samples import GroundTruthSource
from event_recon_ros.formats.tables import Row, parse_row, read_preamble, read_rows, split_header
from event_recon_ros.formats.truncation import warn_truncated_file
from event_recon_ros.geometry.poses import Pose, build_rigid_transform

_ROLES = ["t", "x", "y", "z", "qx", "qy", "qz", "qw"]
_POSITION_WORDS = {"p", "t", "pos", "position", "trans", "translation"}
_QUATERNION_WORDS = {"q", "quat", "quaternion", "orientation", "rot", "rotation"}
_METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
_QUATERNION_NORM_TOLERANCE = 0.05
_log = logging.getLogger(__name__)


class PoseTable(GroundTruthSource):
    """Rows of `t x y z qx qy qz qw` in seconds and metres, unless a header says otherwise."""

    def __init__(self, path: Path) -> None:
        self._path, self._names = path, _find_header(path)
        roles = [_get_role(name) for name in self._names]
        # `rostopic echo -p` puts the receive time before the header stamp.
        self._indices = [len(roles) - 1 - roles[::-1].index(role) for role in _ROLES]
        time_name, *position_names = (self._names[index] for index in self._indices[:4])
        self._time_unit = parse_time_unit(time_name)
        self._scales = [_METRES_PER_UNIT.get(split_words(name)[-1], 1) for name in position_names]

    def poses(self, from_ns: int | None) -> Iterator[Pose]:
        untracked_count = 0
        for row in read_rows(self._path):
            try:
                pose = self._parse_pose(row)
            except InputError:
                if row.is_terminated:
                    raise
                warn_truncated_file(self._path)
                continue
            if pose is None:
                untracked_count += 1
                if untracked_count == 1:
                    message = "%s: skipping rows with NaN or a zero quaternion, first at line %d"
                    _log.warning(message, self._path, row.line_number)
            elif from_ns is None or pose.t >= from_ns:
                yield pose

    def _parse_pose(self, row: Row) -> Pose | None:
        """Return None for a row in which the tracker had lost its target."""
        if len(self._indices) < len(self._names) and len(row.fields) > max(self._indices):
            row, names = row._replace(fields=[row.fields[i] for i in self._indices]), _ROLES
            indices = list(range(len(_ROLES)))
        else:
            names, indices = self._names, self._indices
        if any(field.lower().lstrip("+-") == "nan" for field in row.fields):
            return None
        numbers = parse_row(self._path, row, names)
        time, *values = (numbers[index] for index in indices)
        quaternion = list(map(float, values[3:]))
        if not (norm := math.hypot(*quaternion)):
            return None
        if abs(norm - 1) > _QUATERNION_NORM_TOLERANCE:
            raise InputError(
                f"{self._path}, line {row.line_number}: the quaternion {quaternion} has a norm of "
                f"{norm:.3g}, not 1: name the columns in a header, such as {' '.join(_ROLES)}"
            )
        position_m = [float(v) * scale for v, scale in zip(values, self._scales, strict=False)]
        return Pose(self._to_nanoseconds(time), build_rigid_transform(position_m, quaternion))

    def _to_nanoseconds(self, time: Decimal) -> int:
        return round(time * NS_PER_UNIT[self._time_unit or find_epoch_unit(float(time)) or "s"])


def _find_header(path: Path) -> list[str]:
    names, error = _ROLES, ""
    for line in read_preamble(path):
        candidate = split_header(line)
        roles = [_get_role(name) for name in candidate]
        if "t" in roles and all(roles.count(role) == 1 for role in _ROLES[1:]):
            names, error = candidate, ""
        elif len(set(filter(None, roles))) >= 4 and names is _ROLES:
            error = f"{path}: the header '{line.strip()[:120]}' must name {' '.join(_ROLES)}"
    if error:
        raise InputError(error)
    return names


def _get_role(name: str) -> str:
    """Return the entry of `_ROLES` that a column name denotes, or an empty string."""
    words = split_words(name)
    if words and len(words[0]) == 2 and words[0][0] in "pqt" and words[0][1] in "xyzw":
        words = [*words[0], *words[1:]]
    axes = [word for word in words if word in ("x", "y", "z", "w")]
    if not axes:
        return "t" if set(words) & set(TIME_WORDS) else ""
    if _QUATERNION_WORDS & set(words):
        return f"q{axes[-1]}"
    is_position = _POSITION_WORDS & set(words) or (words[0] in axes and len(words) <= 2)
    return axes[-1] if is_position else ""
