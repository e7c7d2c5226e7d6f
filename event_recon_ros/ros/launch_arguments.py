"""Validation and parameter files for the launch files. It imports neither `launch` nor NumPy."""

import atexit
import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from ament_index_python.packages import PackageNotFoundError, get_package_share_directory

from event_recon_ros.errors import InputError
from event_recon_ros.node_options import NODE_DEFAULTS

PACKAGE = "event_recon"
LAUNCH_ARGUMENTS = {
    "rviz": ("false", "Open rviz with the bundled configuration."),
    "namespace": ("", "The node's namespace."),
    "params_file": (
        "",
        "A parameter file, such as config/reconstruct.yaml. Arguments override its values.",
    ),
}
# `ros2 launch` and launch_ros read these themselves.
_RESERVED_ARGUMENTS = (
    "launch-prefix",
    "launch-prefix-filter",
    "emulate_tty",
    "sigterm_timeout",
    "sigkill_timeout",
)
_PARAMETERS_KEY = "ros__parameters"


def check_argument_names(
    launch_file: str, command_line: Sequence[str], extra_names: Collection[str] = ()
) -> None:
    """Reject unknown `name:=value` words if `command_line` starts `launch_file` itself.

    If another launch file includes it, the words are that file's arguments.
    """
    path = Path(launch_file)
    is_named = PACKAGE in command_line and path.name in command_line
    if not (is_named or any(Path(word).resolve() == path.resolve() for word in command_line)):
        return
    known_names = [*NODE_DEFAULTS, *LAUNCH_ARGUMENTS, *extra_names]
    for name in (word.partition(":=")[0] for word in command_line if ":=" in word):
        if name not in known_names and name not in _RESERVED_ARGUMENTS:
            matches = difflib.get_close_matches(name, known_names, 1)
            hint = f"did you mean {matches[0]}?" if matches else "--show-args lists the arguments"
            raise InputError(f"{path.name} has no argument {name}: {hint}")


def check_prerequisites(arguments: Mapping[str, str]) -> None:
    """Raise before any process starts, because `launch` orphans processes that are starting."""
    if parse_flag(arguments, "rviz"):
        find_package("rviz2", "install it, or launch with rviz:=false")
    _load_params_file(arguments)


def parse_flag(arguments: Mapping[str, str], name: str) -> bool:
    word = (arguments.get(name) or "false").lower()
    if word not in ("true", "1", "false", "0"):
        raise InputError(f"{name} must be true or false, not {arguments[name]!r}")
    return word in ("true", "1")


def find_package(name: str, install_hint: str) -> Path:
    """Return the package's share directory."""
    try:
        return Path(get_package_share_directory(name))
    except PackageNotFoundError:
        raise InputError(f"the package {name} is not installed: {install_hint}") from None


def write_params_files(arguments: Mapping[str, str]) -> list[Path]:
    """Write `params_file` and the non-empty `arguments` to files that are deleted at exit."""
    values = {name: arguments[name] for name in NODE_DEFAULTS if arguments.get(name)}
    documents = [{"/**": {_PARAMETERS_KEY: values}}] if values else []
    if document := _load_params_file(arguments):
        # rcl lets a later string override only another string, so replace the file's own values.
        for group in _find_groups(document):
            group.update({name: values[name] for name in values if name in group})
        documents.insert(0, document)
    directory = TemporaryDirectory(prefix="event_recon_params_")
    atexit.register(directory.cleanup)
    paths = [Path(directory.name, f"{index}.yaml") for index in range(len(documents))]
    for path, document in zip(paths, documents, strict=True):
        path.write_text(yaml.dump(document, Dumper=_ParameterDumper))
    return paths


class _ParameterDumper(yaml.SafeDumper):
    """Quotes every string, because rcl reads unquoted words such as `y` or `1e3` as other types."""

    def represent_str(self, data: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_ParameterDumper.add_representer(str, _ParameterDumper.represent_str)


def _load_params_file(arguments: Mapping[str, str]) -> dict[str, Any]:
    if not (name := arguments.get("params_file")):
        return {}
    try:
        document = yaml.safe_load(Path(name).expanduser().read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"params_file {name} cannot be read: {error}") from error
    if not isinstance(document, dict):
        raise InputError(f"params_file {name} must map node names to {_PARAMETERS_KEY}")
    return document


def _find_groups(branch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the parameters of each node in a parameter file."""
    for key, child in branch.items():
        if isinstance(child, dict):
            yield from [child] if key == _PARAMETERS_KEY else _find_groups(child)
