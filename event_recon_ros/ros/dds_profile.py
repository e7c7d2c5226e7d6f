"""Selects the bundled Fast DDS profile. The launch files import this."""

from collections.abc import Mapping
from pathlib import Path

_OLD_VARIABLE, _NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
# Fast DDS 2 reads only the old variable. Fast DDS 3 deprecates it.
_FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")


def get_profile_environment(
    environment: Mapping[str, str], config_directory: Path
) -> dict[str, str]:
    """Return the variables that select `fastdds_large.xml`, or none if the user has a profile."""
    user_variables = (_OLD_VARIABLE, _NEW_VARIABLE, "FASTDDS_BUILTIN_TRANSPORTS")
    if any(map(environment.get, user_variables)) or any(Path().glob("DEFAULT_FAST*_PROFILES.xml")):
        return {}
    if distribution := environment.get("ROS_DISTRO"):
        names = [_OLD_VARIABLE if distribution in _FAST_DDS_2_DISTRIBUTIONS else _NEW_VARIABLE]
    else:
        names = [_OLD_VARIABLE, _NEW_VARIABLE]
    return dict.fromkeys(names, str(config_directory / "fastdds_large.xml"))
