from dataclasses import replace

import cv2
import numpy as np
import pytest

from event_recon_ros import InputError, reconstruct
from event_recon_ros.benchmark.commands import write_raw_batches
from event_recon_ros.cli import main
from event_recon_ros.formats.calibration_file import load_calibration
from event_recon_ros.intrinsics.board import View, parse_board
from event_recon_ros.intrinsics.calibrator import calibrate_results, calibrate_views
from event_recon_ros.intrinsics.detection import detect_tags, detect_view
from event_recon_ros.intrinsics.simulation import EXAMPLE_CAMERA, draw_board, simulate_board_events
from event_recon_ros.intrinsics.tag_grid import measure_sides
from event_recon_ros.results import Result

CELLS = np.indices((8, 5), float).reshape(2, -1).T - (3.5, 2)
TAG_OFFSETS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


def project_views(
    count=40,
    tilt=0.6,
    shift=3.0,
    noise_px=0.15,
    camera=EXAMPLE_CAMERA,
    seed=0,
    has_whole_tags=False,
):
    """Return views of tags of size 0.7, with one corner of each unless `has_whole_tags`."""
    rng = np.random.default_rng(seed)
    views = []
    for _ in range(count):
        view = View(CELLS, CELLS, rng.choice((-0.5, 0.5), CELLS.shape))
        if has_whole_tags:
            view = View(CELLS, CELLS.repeat(4, 0), np.tile(TAG_OFFSETS, (len(CELLS), 1)))
        rotation = rng.uniform(-1, 1, 3) * (tilt, tilt, 0.5)
        translation = np.append(rng.uniform(-shift, shift, 2), 13 * camera.fx / 300)
        points, distortion = view.compute_board_points(0.7), np.array(camera.distortion)
        pixels = cv2.projectPoints(points, rotation, translation, camera.matrix, distortion)[0]
        views.append(replace(view, pixels=pixels[:, 0] + rng.normal(0, noise_px, view.cells.shape)))
    return views


def assert_accurate(actual, expected=EXAMPLE_CAMERA):
    assert (actual.fx, actual.fy) == pytest.approx((expected.fx, expected.fy), rel=0.005)
    assert np.hypot(actual.cx - expected.cx, actual.cy - expected.cy) < 1
    assert actual.distortion == pytest.approx(expected.distortion, abs=0.03)


def test_the_command_recovers_a_simulated_camera(tmp_path, capsys):
    recording, path = tmp_path / "board.raw", tmp_path / "camera.yaml"
    image = draw_board(parse_board("checkerboard:8x5"))
    write_raw_batches(simulate_board_events(image, EXAMPLE_CAMERA, 6, 0), EXAMPLE_CAMERA, recording)
    path.write_text("earlier")
    arguments = ["calibrate", str(recording), "--board", "checkerboard:8x5", "--out", str(path)]

    assert main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*arguments, "--overwrite", "--duration", "0.6"]) == 1
    assert "too few views" in capsys.readouterr().err
    assert path.read_text() == "earlier"

    assert main([*arguments, "--overwrite"]) == 0
    assert "reprojection error" in capsys.readouterr().out
    assert_accurate(load_calibration(path, "left"))
    coverage = cv2.imread(str(tmp_path / "camera_coverage.png"))
    assert ((coverage[..., 1] == 255) & (coverage[..., 0] == 0)).mean() > 0.01


@pytest.mark.parametrize(
    ("board", "output_name", "message"),
    [
        ("8x5", "a.yaml", "board must be checkerboard:COLUMNSxROWS"),
        ("checkerboard:8x2", "a.yaml", "3 to 100 columns"),
        ("aprilgrid:30x30", "a.yaml", "at most 587 tags"),
        ("aprilgrid:4x3", "a.txt", "must end in .yaml"),
        ("aprilgrid:4x3", "missing/a.yaml", "does not exist"),
    ],
)
def test_arguments_are_checked_before_reading(tmp_path, capsys, board, output_name, message):
    assert main(["calibrate", "x.raw", "--board", board, "--out", str(tmp_path / output_name)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("seed", "focal_px"), [(0, 300), (1, 170), (2, 450)])
def test_the_fit_ignores_outlier_views(seed, focal_px):
    camera = replace(EXAMPLE_CAMERA, fx=focal_px, fy=focal_px)
    views = project_views(100, camera=camera, noise_px=0.05, seed=seed)
    views[7].pixels[:5] += 12
    fit = calibrate_views(views, 346, 260)
    assert_accurate(fit.calibration, camera)
    assert len(fit.views) == 99
    assert fit.rms_error_px == pytest.approx(0.07, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 19}, "too few views"),
        ({"tilt": 0}, "tilt"),
        ({"noise_px": 1.5}, "reprojection error"),
        ({"noise_px": 0.6, "tilt": 0.25, "count": 20}, "standard deviation"),
        ({"shift": 0, "noise_px": 0.02}, "cover"),
    ],
)
def test_degenerate_views_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        calibrate_views(project_views(**options), 346, 260)


def test_dilated_and_skewed_tags_do_not_bias_the_focal_length():
    views = []
    for view in project_views(60, noise_px=0.02, has_whole_tags=True):
        quads = view.pixels.reshape(-1, 4, 2)
        normals = measure_sides(quads)[2]
        # Move each side out by 0.8 px, and turn it about its midpoint in proportion to the skew.
        cosines = (normals * np.roll(normals, 1, axis=1)).sum(2)
        distances = (0.8 + cosines)[..., None, None].repeat(2, 2)
        matrices = np.stack([normals, np.roll(normals, 1, axis=1)], 2)
        pixels = (quads + np.linalg.solve(matrices, distances)[..., 0]).reshape(-1, 2)
        views.append(replace(view, pixels=pixels, side_normals=normals.reshape(-1, 2)))
    assert calibrate_views(views, 346, 260).calibration.fx == pytest.approx(300, rel=0.001)


def test_a_static_or_absent_board_is_rejected():
    board = parse_board("checkerboard:4x3")
    results = [Result(t=index * 10**8, image=draw_board(board)) for index in range(25)]
    with pytest.raises(InputError, match="in 1 distinct poses"):
        calibrate_results(results, board)
    with pytest.raises(InputError, match=r"none of 2 images.*inner corners"):
        calibrate_results(results[:2], parse_board("checkerboard:5x4"))


@pytest.mark.parametrize("is_kalibr_style", [False, True])
@pytest.mark.parametrize("quarter_turn_count", [0, 1])
def test_tag_corners_match_the_grid(is_kalibr_style, quarter_turn_count):
    board = parse_board("aprilgrid:4x3")
    image = np.rot90(draw_board(board, is_kalibr_style), quarter_turn_count)
    image = cv2.GaussianBlur(np.ascontiguousarray(image), (0, 0), 1)
    view = detect_view(image, board)
    assert len(view.pixels) == 48
    points = view.compute_board_points(40 / 52) + np.array([0, 0, 1])
    predicted = points @ np.linalg.lstsq(points, view.pixels, rcond=None)[0]
    assert np.abs(predicted - view.pixels).max() < 0.3
    assert detect_view(image, parse_board("aprilgrid:3x4")) is None


def test_tags_with_illegible_bits_are_located_and_covered_ones_are_not():
    board = parse_board("aprilgrid:5x4")
    image = draw_board(board)
    quads = detect_view(image, board).pixels.reshape(-1, 4, 2)
    for tag_id in set(range(20)) - {0, 1, 6}:
        cv2.circle(image, quads[tag_id].mean(0).round().astype(int), 17, 0, -1)
    cv2.circle(image, quads[19].mean(0).round().astype(int), 24, 255, -1)
    assert sorted(detect_tags(image)) == [0, 1, 6]
    np.testing.assert_allclose(detect_view(image, board).pixels, quads[:19].reshape(-1, 2), atol=1)


def test_all_tags_of_a_real_recording_are_found(data):
    *_, last = reconstruct(data / "formats" / "libcaer_cmp_mcap")
    assert sorted(detect_tags(last.image)) == list(range(12))
    assert len(detect_view(last.image, parse_board("aprilgrid:4x3")).pixels) == 48
