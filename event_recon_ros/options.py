"""Validated options, from which ROS parameters, launch arguments and flags are generated."""

import math
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Any, TypeVar

from event_recon_ros.errors import InputError

Value = TypeVar("Value")
Group = TypeVar("Group", bound="Options")


def option(
    default: Value,
    description: str,
    choices: Sequence[str] = (),
    within: tuple[float, float] = (0, math.inf),
) -> Value:
    """Define a field with the type of `default`. `within` is a number's inclusive range.

    A tuple holds a subset of `choices`, or numbers if there are none.
    """
    metadata = {"description": description, "choices": choices, "within": within}
    return field(default=default, metadata=metadata)


def format_option_value(value: Any) -> str:
    """Format `value` in command-line syntax."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe_option(spec: Field[Any], default: Any) -> str:
    """Return the help text of `spec`, with `default` unless that is empty."""
    default_text = format_option_value(default)
    return spec.metadata["description"] + (f" (default: {default_text})" if default_text else "")


@dataclass(frozen=True)
class Options:
    """A group of `option` fields. Strings are parsed, and invalid values raise `InputError`."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            try:
                parsed = _parse_value(value, spec.default, spec.metadata)
            except ValueError as error:
                raise InputError(f"{spec.name} must be {error}, not {value!r}") from None
            object.__setattr__(self, spec.name, parsed)

    @classmethod
    def from_mapping(cls: type[Group], values: Mapping[str, Any]) -> Group:
        """Create the options from `values`, ignoring keys that are not fields."""
        return cls(**{spec.name: values[spec.name] for spec in fields(cls) if spec.name in values})


def _parse_value(value: Any, default: Any, metadata: Mapping[str, Any]) -> Any:
    choices = metadata["choices"]
    if isinstance(default, bool):
        return _parse_choice(value, ("true", "false")) == "true"
    if isinstance(default, tuple):
        if isinstance(value, str):
            value = value.strip("[]()").replace(",", " ").split()
        items = value if hasattr(value, "__iter__") else [value]
        if choices:
            return tuple(dict.fromkeys(_parse_choice(item, choices) for item in items))
        return tuple(_parse_number(item, float, (-math.inf, math.inf)) for item in items)
    if not isinstance(default, str):
        return _parse_number(value, type(default), metadata["within"])
    if choices:
        return _parse_choice(value, choices)
    if isinstance(value, bool) or not isinstance(value, (str, os.PathLike, int)):
        raise ValueError("text")
    return str(value)


def _parse_choice(value: Any, choices: Sequence[str]) -> str:
    choice = str(value).strip().lower()
    if choice not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return choice


def _parse_number(value: Any, number_type: type, within: tuple[float, float]) -> Any:
    low, high = within
    try:
        number = float(value) if isinstance(value, (str, numbers.Real)) else math.nan
    except ValueError:
        number = math.nan
    in_range = math.isfinite(number) and low <= number <= high
    if isinstance(value, bool) or not in_range or number_type(number) != number:
        limits = f" from {low:.10g} to {high:.10g}" if high < math.inf else f" of at least {low:g}"
        type_name = "a whole number" if number_type is int else "a number"
        raise ValueError(type_name + (limits if low > -math.inf else ""))
    return number_type(number)
