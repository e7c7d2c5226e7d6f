"""Simulates the events of a board that moves in front of a camera with a known calibration."""

from collections.abc import Iterator

import cv2
import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.intrinsics.board import Board
from event_recon_ros.simulation.sensor import Sensor, SensorModel
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

EXAMPLE_CAMERA = Calibration(
    346, 260, 300, 302, 177.3, 126.4, distortion=(-0.25, 0.08, 0.001, -0.002)
)
_STEP_NS = 5 * NS_PER_MS
_CELL_PX, _TAG_PX = 52, 40
_BLACK, _WHITE = 0.08, 0.6
# Of the rotation about x, y and z, and of the translation along them.
_FREQUENCIES_HZ = np.array([0.31, 0.23, 0.13, 0.41, 0.53, 0.17])


def draw_board(board: Board, is_kalibr_style: bool = True) -> np.ndarray:
    """Return a uint8 image of `board`, centred, with a white margin.

    Kalibr's tags have a border of two bits instead of one, and black squares between their corners.
    """
    if board.kind == "checkerboard":
        is_white = np.indices((board.row_count + 1, board.column_count + 1)).sum(0) % 2
        image = np.kron(is_white * 255, np.ones((_CELL_PX, _CELL_PX))).astype(np.uint8)
        return np.pad(image, _CELL_PX, constant_values=255)
    gap_px = _CELL_PX - _TAG_PX
    is_gap_y, is_gap_x = (
        np.arange(count * _CELL_PX + gap_px) % _CELL_PX < gap_px
        for count in (board.row_count, board.column_count)
    )
    image = np.where(np.outer(is_gap_y, is_gap_x) & is_kalibr_style, 0, 255).astype(np.uint8)
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
    for tag_id in range(board.column_count * board.row_count):
        row, column = divmod(tag_id, board.column_count)
        top, left = (board.row_count - 1 - row) * _CELL_PX + gap_px, column * _CELL_PX + gap_px
        tag = dictionary.generateImageMarker(tag_id, _TAG_PX, borderBits=1 + is_kalibr_style)
        image[top : top + _TAG_PX, left : left + _TAG_PX] = tag
    return np.pad(image, _CELL_PX, constant_values=255)


def simulate_board_events(
    board_image: np.ndarray,
    camera: Calibration,
    duration_s: float,
    seed: int,
    sensor_model: SensorModel | None = None,
) -> Iterator[Events]:
    """Yield the events of a `draw_board` image that tilts and moves across the field of view."""
    rng = np.random.default_rng(seed)
    phases = rng.uniform(0, 2 * np.pi, 6)
    height, width = board_image.shape
    distance = 1.15 * max(camera.fx * width / camera.width, camera.fy * height / camera.height)
    shifts = 0.2 * camera.width / camera.fx, 0.2 * camera.height / camera.fy, 0.1
    amplitudes = np.array([0.6, 0.6, 0.4, *(distance * shift for shift in shifts)])
    # The blur is the lens's point spread function, and prevents aliasing.
    texture = cv2.GaussianBlur(
        board_image.astype(np.float32) * ((_WHITE - _BLACK) / 255) + _BLACK,
        (0, 0),
        0.5 * distance / camera.fx,
    )
    rays = _compute_exact_rays(camera)
    from_texture = np.array([[1, 0, (1 - width) / 2], [0, 1, (1 - height) / 2], [0, 0, 1]])

    def render_radiance(t_ns: int) -> np.ndarray:
        pose = amplitudes * np.sin(2 * np.pi * _FREQUENCIES_HZ * t_ns / NS_PER_S + phases)
        rotation, translation = cv2.Rodrigues(pose[:3])[0], np.add(pose[3:], (0, 0, distance))
        to_rays = np.column_stack([rotation[:, :2], translation]) @ from_texture
        positions = cv2.perspectiveTransform(rays, np.linalg.inv(to_rays))
        x, y = cv2.split(positions)
        return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    sensor = Sensor(rng, sensor_model or SensorModel(), render_radiance(0))
    for start_ns in range(0, round(duration_s * NS_PER_S), _STEP_NS):
        end_ns = start_ns + _STEP_NS
        yield sensor.generate_events([render_radiance(end_ns)], start_ns, end_ns)


def _compute_exact_rays(camera: Calibration) -> np.ndarray:
    """Refine `compute_rays`, whose five iterations leave an error in the corners of the image."""
    rays = camera.compute_rays().reshape(-1, 2).astype(float)
    pixels = np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T
    zero, distortion = np.zeros(3), np.array(camera.distortion)
    for _ in range(5):
        points = np.column_stack([rays, np.ones(len(rays))])
        projected = cv2.projectPoints(points, zero, zero, camera.matrix, distortion)[0]
        rays += (pixels - projected.reshape(-1, 2)) / (camera.fx, camera.fy)
    return rays.reshape(camera.height, camera.width, 2).astype(np.float32)
