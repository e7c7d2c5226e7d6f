"""Selects the ground truth source for a path."""

from pathlib import Path

from event_recon_ros.errors import InputError
from event_recon_ros.formats.ground_truth.npz import FlowArchive
from event_recon_ros.formats.ground_truth.pose_table import PoseTable
from event_recon_ros.formats.samples import GroundTruthSource


def open_ground_truth(path: Path, camera: str) -> GroundTruthSource:
    """Open a pose table, an MVSEC ground truth file or a bag, for the stereo side `camera`."""
    path, suffix = path.expanduser(), path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if suffix in (".txt", ".csv", ".tsv"):
        return PoseTable(path)
    if suffix == ".npz":
        return FlowArchive(path) if camera == "left" else GroundTruthSource()
    if suffix in (".h5", ".hdf5"):
        from event_recon_ros.formats.ground_truth.hdf5 import MvsecGroundTruth

        return MvsecGroundTruth(path, camera)
    from event_recon_ros.formats.containers.bag_store import BagStore
    from event_recon_ros.formats.ground_truth.bag import BagGroundTruth

    return BagGroundTruth(BagStore(path), f"/davis/{camera}/events", "")
