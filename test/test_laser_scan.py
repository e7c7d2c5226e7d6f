import numpy as np
import pytest

from event_recon_ros.live.laser_scan import compute_scan_ranges, compute_scan_rotation
from event_recon_ros.node_options import NodeOptions


@pytest.mark.parametrize("pitch_deg", [0, 30, 90])
def test_a_scan_holds_the_nearest_points_within_the_limits(pitch_deg):
    sine, cosine = np.sin(np.radians(pitch_deg)), np.cos(np.radians(pitch_deg))
    base_to_optical = np.array([[0, -1, 0], [-sine, 0, -cosine], [cosine, 0, -sine]])
    floor, ceiling, near, far = (1, 0, -0.4), (1, 0, 0.8), (2, 0, 0.1), (3, 0, 0)
    points = (
        np.array([floor, ceiling, far, near, (20, 20, 0), (0.05, -0.05, 0)]) @ base_to_optical.T
    )
    rotation = compute_scan_rotation(base_to_optical[:, 2])
    ranges = compute_scan_ranges(points, rotation, NodeOptions())
    np.testing.assert_allclose(ranges[[90, 180, 270]], [-np.inf, 2, np.inf], rtol=1e-5)
    assert np.count_nonzero(~np.isnan(ranges)) == 3
