"""Lower bounds, slightly below the documented scores, on recordings excluded from training."""

import cv2
import numpy as np
import pytest
from builders import MS, S, concatenate_events

from event_recon_ros import Pose, Reconstructor, Settings, open_recording

pytest.importorskip("skimage")


def score_models(path, output, *models, **options):
    from event_recon_ros.evaluation.evaluator import Evaluator
    from event_recon_ros.evaluation.protocols import select_evaluation_range

    recording = open_recording(path)
    evaluator, evaluation_range = (
        Evaluator(recording, Settings(**options), models),
        select_evaluation_range(recording, output, None),
    )
    scores = (
        evaluator.score_images(evaluation_range, quick=True)
        if output == "image"
        else getattr(evaluator, f"score_{output}")(evaluation_range)
    )
    return list(scores.by_model.values())


def test_bundled_models_reach_their_image_scores(slider_depth):
    models = "joint", "compact", "e2vidx", "cgan"
    joint, compact, e2vidx, cgan = score_models(slider_depth, "image", *models)
    assert joint["matched_ssim"] > 0.725
    assert joint["correlation"] > 0.8
    assert joint["detail"] > 0.66
    assert compact["matched_ssim"] > 0.71
    assert compact["correlation"] > 0.82
    assert e2vidx["matched_ssim"] > 0.67
    assert cgan["matched_ssim"] > 0.60


def test_images_beat_firenet(slider_depth, baseline_directory):
    default, firenet = score_models(
        slider_depth, "image", Settings.model, str(baseline_directory / "firenet.pth")
    )
    for name in ("ssim", "matched_ssim", "correlation", "detail"):
        assert default[name] > firenet[name], name
    assert default["mse"] < firenet["mse"]


def test_baselines_reproduce_their_reference_scores(slider_depth, baseline_directory):
    actual = score_models(
        slider_depth,
        "image",
        str(baseline_directory / "firenet.pth"),
        str(baseline_directory / "firenet_plus.pth"),
    )
    rows = [
        [scores[name] for name in ("mse", "ssim", "matched_ssim", "correlation")]
        for scores in actual
    ]
    np.testing.assert_allclose(
        rows, [[0.116, 0.444, 0.666, 0.700], [0.046, 0.483, 0.599, 0.621]], atol=0.005
    )
    assert actual[0]["detail"] == pytest.approx(0.612, abs=0.005)


@pytest.mark.parametrize("model", sorted({"compact", Settings.model}))
def test_flow_and_depth_agree_with_the_frames(slider_depth, model):
    (flow,), (depth,) = (score_models(slider_depth, output, model) for output in ("flow", "depth"))
    assert flow["aee"] < 0.32
    assert flow["confident_aee_ratio"] < 0.6
    (dense_depth,) = score_models(slider_depth, "depth", model, trim_depth_edges=False)
    assert depth["abs_rel"] < 0.04
    assert depth["coverage"] > 0.7
    assert dense_depth["abs_rel"] < 0.055
    assert dense_depth["coverage"] > 0.88
    assert depth["relative_rank"] > 0.8


def test_pure_rotation_gives_its_flow_and_no_metric_depth(data):
    directory = data / "recordings" / "shapes_rotation"
    recording, angular_velocity = (
        open_recording(directory),
        np.loadtxt(directory / "angular_velocity.txt"),
    )
    calibration, events = recording.calibration, concatenate_events(recording.events())
    reconstructor = Reconstructor(240, 180, Settings(shift_ms=10, outputs="flow,depth"))
    reconstructor.set_calibration(calibration)
    for elapsed_ns in range(0, 150 * MS, 5 * MS):
        matrix = np.eye(4)
        matrix[:3, :3] = cv2.Rodrigues(angular_velocity * elapsed_ns / S)[0]
        reconstructor.add_pose(Pose(recording.start_ns + elapsed_ns, matrix))
    results = reconstructor.push(events)
    assert all(np.isnan(result.depth).all() for result in results)
    recent = events[np.abs(events.t - results[-1].t + 5 * MS) < 5 * MS]
    points = np.insert(calibration.compute_rays()[recent.y, recent.x].astype(float), 2, 1, axis=1)
    previous_px = cv2.projectPoints(
        points,
        angular_velocity / 1000,
        np.zeros(3),
        calibration.matrix,
        np.array(calibration.distortion),
    )[0][:, 0]
    expected = np.median(np.stack([recent.x, recent.y], 1) - previous_px, 0) * 1000
    actual = np.median(results[-1].flow[recent.y, recent.x], 0)
    assert np.linalg.norm(actual - expected) < 0.25 * np.linalg.norm(expected)
