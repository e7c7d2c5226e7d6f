"""Determines which columns hold t, x, y and p."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import MAX_SENSOR_SIDE_PX
from event_recon_ros.formats.columns import TIME_WORDS, split_words

ROLES = "txyp"
_ROLE_OF_WORD = {
    **dict.fromkeys(TIME_WORDS, "t"),
    **dict.fromkeys(("x", "xs", "col", "column", "u"), "x"),
    **dict.fromkeys(("y", "ys", "row", "v"), "y"),
    **dict.fromkeys(("p", "ps", "pol", "pols", "polarity", "polarities", "on", "sign"), "p"),
}


def get_role(name: str) -> str:
    """Return the entry of `ROLES` that a column name denotes, or an empty string."""
    return next((_ROLE_OF_WORD[word] for word in split_words(name) if word in _ROLE_OF_WORD), "")


def find_named_columns(names: Sequence[str]) -> list[int] | None:
    """Return the indices of t, x, y and p, or None unless each is named exactly once.

    A bare name such as `t` takes precedence over a compound one such as `frame_ts`.
    """
    indices = []
    for role in ROLES:
        matches = [index for index, name in enumerate(names) if get_role(name) == role]
        matches = [index for index in matches if len(split_words(names[index])) == 1] or matches
        if len(matches) != 1:
            return None
        indices += matches
    return indices


def parse_columns_option(columns: str, column_count: int) -> list[int]:
    """Return the indices of t, x, y and p in the `columns` option."""
    names = re.findall(r"\w+", columns)
    if len(names) != column_count or not (indices := find_named_columns(names)):
        raise InputError(
            f"columns must name all {column_count} fields, with t, x, y and p once, not '{columns}'"
        )
    return indices


def infer_columns(sample: Sequence[np.ndarray]) -> list[int]:
    """Return the indices of t, x, y and p among four unnamed columns. x precedes y."""
    if len(sample) == len(ROLES):
        values = np.array(sample, float)
        is_polarity = np.isin(values, (-1, 0, 1, 2**32 - 1)).mean(1) >= 0.7
        # The strongest evidence for the time column comes first: rows may be in any order.
        evidence: tuple[Any, ...] = (
            (values != np.floor(values)).mean(1) > 0.25,
            (np.abs(np.median(values, 1)) >= MAX_SENSOR_SIDE_PX) & ~is_polarity,
            ((np.diff(values) < 0).mean(1) <= 0.05) & ~is_polarity if values.size > 4 else [],
        )
        time_index = next((int(np.argmax(mask)) for mask in evidence if sum(mask) == 1), None)
        if time_index is not None:
            others = [index for index in range(len(ROLES)) if index != time_index]
            polarities = [index for index in others if is_polarity[index]]
            if len(polarities) == 1 or (time_index == 0 and is_polarity[3]):
                others.remove(polarities[-1])
                return [time_index, *others, polarities[-1]]
    raise InputError("the order of its columns is unclear: set columns, for example t,x,y,p")
