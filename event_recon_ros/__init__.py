"""Images, optical flow and depth from event cameras, in real time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from event_recon_ros.errors import InputError as InputError
    from event_recon_ros.events.batch import Events as Events
    from event_recon_ros.formats.readers.registry import open_recording as open_recording
    from event_recon_ros.geometry.calibration import Calibration as Calibration
    from event_recon_ros.geometry.poses import AngularVelocity as AngularVelocity
    from event_recon_ros.geometry.poses import Pose as Pose
    from event_recon_ros.playback import reconstruct as reconstruct
    from event_recon_ros.reconstructor import Reconstructor as Reconstructor
    from event_recon_ros.results import Result as Result
    from event_recon_ros.settings import Settings as Settings
    from event_recon_ros.stereo import StereoReconstructor as StereoReconstructor
    from event_recon_ros.stereo import StereoResult as StereoResult

__version__ = "0.2.0"

# Loaded on first use: the launch file reads the settings under a Python that may lack Numba.
_MODULE_OF_NAME = {
    "AngularVelocity": "geometry.poses",
    "Calibration": "geometry.calibration",
    "Events": "events.batch",
    "InputError": "errors",
    "Pose": "geometry.poses",
    "Reconstructor": "reconstructor",
    "Result": "results",
    "Settings": "settings",
    "StereoReconstructor": "stereo",
    "StereoResult": "stereo",
    "open_recording": "formats.readers.registry",
    "reconstruct": "playback",
}
__all__ = list(_MODULE_OF_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)
