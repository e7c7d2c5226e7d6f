"""MVSEC's conventions: a sequence's files are named after its data file."""

import logging
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from event_recon_ros.errors import wrap_input_errors
from event_recon_ros.formats.calibration_file import load_calibration, read_calibration_yaml
from event_recon_ros.formats.columns import to_nanoseconds
from event_recon_ros.formats.samples import Frame
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.time_units import NS_PER_S

_log = logging.getLogger(__name__)


def find_ground_truth(data_file: Path) -> list[Path]:
    """Return the `<sequence>_gt*` files beside `<sequence>_data.bag` or `.hdf5`."""
    if not data_file.stem.endswith("_data"):
        return []
    sequence = data_file.stem.removesuffix("_data")
    endings = dict.fromkeys((data_file.suffix, ".hdf5", ".bag", "_flow_dist.npz"))
    paths = (data_file.with_name(f"{sequence}_gt{ending}") for ending in endings)
    return [path for path in paths if path.exists()]


def iterate_flow_frames(times_s: np.ndarray, read: Callable[[int], np.ndarray]) -> Iterator[Frame]:
    """Yield flow in px/s. `read(i)` is the 2 x H x W displacement to time i + 1, 0 if unknown."""

    def read_velocity(index: int, span_ns: int) -> np.ndarray:
        flow = (np.dstack(tuple(read(index))) * (NS_PER_S / span_ns)).astype(np.float32)
        flow[~(flow.any(2) & np.isfinite(flow).all(2))] = np.nan
        return flow

    for index, (start_ns, end_ns) in enumerate(pairwise(to_nanoseconds(times_s, "s").tolist())):
        if end_ns > start_ns:
            yield Frame(end_ns, partial(read_velocity, index, end_ns - start_ns), end_ns - start_ns)


def select_pose_name(path: Path) -> str:
    """Return "odometry" or "pose", whichever suits triangulation in the sequence at `path`.

    Indoors, `pose` is motion capture. Outdoors it is 2D SLAM, and only `odometry` is consistent.
    """
    return "odometry" if path.name.startswith(("outdoor_", "motorcycle")) else "pose"


def find_calibration(data_file: Path, camera: str) -> Calibration | None:
    """Load `camchain-imucam-<scene>.yaml` from beside `data_file`, `<scene>_calib` or its zip."""
    scene = re.sub(r"\d*(_data)?$", "", data_file.stem)
    name, directory = f"camchain-imucam-{scene}.yaml", data_file.parent
    for path in (directory / name, directory / f"{scene}_calib" / name):
        if path.exists():
            _log.info("calibration from %s", path)
            return load_calibration(path, camera)
    if (path := directory / f"{scene}_calib.zip").exists():
        with wrap_input_errors(path, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                if Path(member).name == name:
                    _log.info("calibration from %s", path)
                    with archive.open(member) as file:
                        return read_calibration_yaml(file, camera, str(path))
    return None
