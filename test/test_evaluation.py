import json
import socket
from functools import partial
from itertools import pairwise
from unittest.mock import Mock

import cv2
import h5py
import numpy as np
import pytest
from builders import EPOCH_NS, MS, S, simulate_sliding_pattern

pytest.importorskip("torch")

from event_recon_ros import Result, Settings, open_recording
from event_recon_ros.cli import main
from event_recon_ros.evaluation.evaluator import Evaluator, Scores, get_evaluation_settings
from event_recon_ros.evaluation.flow_chaining import (
    chain_end_indexed_flows,
    chain_start_indexed_flows,
)
from event_recon_ros.evaluation.fsim import compute_fsim
from event_recon_ros.evaluation.metrics import WarpMeter, compute_brisque, compute_image_scores
from event_recon_ros.evaluation.motion_metrics import (
    compute_depth_scores,
    compute_flow_scores,
)
from event_recon_ros.evaluation.protocols import (
    EvaluationRange,
    has_start_indexed_flow,
    select_evaluation_range,
)
from event_recon_ros.evaluation.report import format_report
from event_recon_ros.events.filters import FilterOptions
from event_recon_ros.formats.samples import Frame
from event_recon_ros.simulation.options import Simulation
from event_recon_ros.simulation.recording import SimulatedRecording
from event_recon_ros.simulation.textures import draw_textures

TEXTURE = draw_textures(np.random.default_rng(0), 1)[0][:96, :128]


def test_scores_degrade_with_blur():
    sharp = TEXTURE / 255
    blurred, more_blurred = (cv2.GaussianBlur(sharp, (0, 0), sigma) for sigma in (1, 3))
    assert compute_fsim(sharp, sharp) == pytest.approx(1)
    assert 0.95 > compute_fsim(blurred, sharp) > compute_fsim(more_blurred, sharp)
    details = [compute_image_scores(image, sharp)["detail"] for image in (blurred, more_blurred)]
    assert 0.99 > details[0] > details[1]
    assert compute_brisque(more_blurred) > compute_brisque(sharp)


def test_matched_scores_ignore_exposure_and_raw_ones_do_not():
    scores = compute_image_scores(TEXTURE / 510, TEXTURE / 255)
    assert (scores["matched_ssim"], scores["correlation"]) == pytest.approx((1, 1))
    assert scores["detail"] == pytest.approx(1)
    assert scores["ssim"] < 0.8


def test_lpips_increases_with_blur():
    import torch

    from event_recon_ros.evaluation.lpips import Lpips

    torch.manual_seed(0)
    weights = {}
    for index, inputs in ((0, 3), (2, 8), (5, 8)):
        weights |= {
            f"features.{index}.weight": torch.randn(8, inputs, 3, 3),
            f"features.{index}.bias": torch.zeros(8),
        }
    distance, sharp = Lpips("vgg19", weights).compute_distance, TEXTURE / 255
    blurred = (cv2.GaussianBlur(sharp, (0, 0), sigma) for sigma in (1, 3))
    same, near, far = (distance(image, sharp) for image in (sharp, *blurred))
    assert same == 0 < near < far


def test_eval_with_a_cached_lpips_backbone_opens_no_connection(tmp_path, monkeypatch):
    import torch
    from safetensors.torch import save_file

    from event_recon_ros.evaluation.lpips import REVISION_BY_BACKBONE

    torch.manual_seed(0)
    weights = {}
    for level, (input_count, output_count) in enumerate(pairwise((3, 64, 128, 256, 512, 512))):
        weights[f"features.{3 * level}.weight"] = torch.randn(output_count, input_count, 1, 1)
        weights[f"features.{3 * level}.bias"] = torch.zeros(output_count)
    snapshots = tmp_path / "cache" / "models--timm--vgg16.tv_in1k" / "snapshots"
    (snapshot := snapshots / REVISION_BY_BACKBONE["vgg16"]).mkdir(parents=True)
    save_file(weights, snapshot / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    network_call = Mock(side_effect=OSError("the network is disabled in this test"))
    monkeypatch.setattr(socket, "getaddrinfo", network_call)
    monkeypatch.setattr(socket.socket, "connect", network_call)

    command = ["eval", str(write_sequence(tmp_path, "custom")), "--out", str(tmp_path)]
    assert main([*command, "--only", "image", "--cut", "0.1", "0.12"]) == 0
    network_call.assert_not_called()
    report = json.loads((tmp_path / "scores.json").read_text())["image"]
    assert report["lpips_backbone"] == "vgg16"
    assert report["models"][Settings.model]["lpips"] > 0


def test_warp_error_measures_flicker_and_ignores_motion():
    meter, first, second = WarpMeter(), TEXTURE[:, :100].copy(), TEXTURE[:, 3:103].copy()
    meter.compute_errors(first, [first, first // 2])
    stable, flickering = meter.compute_errors(second, [second, second // 2 + 20])
    assert stable < 2
    assert flickering == pytest.approx(20, abs=1)


def test_flows_are_rescaled_and_chained_by_time():
    slow, fast = np.zeros((2, 4, 20, 2), np.float32)
    slow[..., 0], fast[:, 2:, 0] = 40, 100
    flows = [Frame(50 * MS, lambda: slow, 50 * MS), Frame(100 * MS, lambda: fast, 50 * MS)]
    assert chain_start_indexed_flows(flows, 10 * MS, 35 * MS)[0, 0, 0] == pytest.approx(1)
    assert chain_start_indexed_flows(flows, 0, 80 * MS)[0, 0, 0] == pytest.approx(2 + 3)
    assert chain_start_indexed_flows(flows, 80 * MS, 120 * MS) is None


def test_end_indexed_flows_are_chained_backward():
    first, second = np.zeros((2, 1, 20, 2), np.float32)
    first[0, 7, 0], second[0, 10, 0] = 2, 3
    flows = [Frame(S, lambda: first, S), Frame(2 * S, lambda: second, S)]
    assert chain_end_indexed_flows(flows, 0, 2 * S)[0, 10, 0] == 2 + 3


def test_confident_aee_ratio_uses_the_half_with_the_lowest_expected_error():
    predicted_px = np.array([[[8, 0, np.nan], [1, 0, 0.2], [4, 0, 5], [3, 0, 0.1], [9, 0, 0]]])
    true_px = np.zeros((1, 5, 2))
    true_px[0, 4] = np.nan
    scores = compute_flow_scores(predicted_px, true_px, np.ones((1, 5), bool))
    assert (scores["aee"], scores["confident_aee_ratio"]) == (4, 0.5)


def test_flow_and_depth_scores_follow_their_definitions():
    has_event = np.array([[True, False, False, True]])
    true_px = np.array([[[3, 4], [1, 0], [0, 1], [np.nan, np.nan]]])
    predicted_px = np.array([[[np.nan, np.nan], [1, 0], [0, 0], [9, 9]]])
    assert compute_flow_scores(predicted_px, true_px, has_event) == pytest.approx(
        {"aee": 2, "outliers": 1 / 3, "aee_masked": 5, "outliers_masked": 1}
    )
    depth_m = np.array([[3, 3, np.nan, 1]])
    scores = compute_depth_scores(depth_m, 1 / depth_m, np.array([[2, 2, 2, np.nan]]), has_event)
    names = ("coverage", "abs_rel", "rmse_log", "silog", "delta1", "delta2")
    assert [scores[name] for name in names] == pytest.approx([2 / 3, 0.5, np.log(1.5), 0, 0, 1])


def write_sequence(directory, name):
    """Write 45 Hz frames at 100 px/s, and 20 Hz ground truth from 0.5 s that is wrong after 1 s."""
    events, start_s = simulate_sliding_pattern(100, seconds=1.5), EPOCH_NS / S
    frame_times_s, true_times_s = np.arange(0, 1.5, 1 / 45), np.arange(0.5, 1.5, 1 / 20)
    with h5py.File(directory / f"{name}_data.hdf5", "w") as file:
        file["davis/left/events"] = np.stack(
            [events.x, events.y, start_s + events.t / S, events.p], 1
        )
        file["davis/left/image_raw"] = np.tile(TEXTURE, (len(frame_times_s), 1, 1))
        file["davis/left/image_raw_ts"] = start_s + frame_times_s
    flow_x = np.full((len(true_times_s), 96, 128), 5.0)
    flow_x[true_times_s > 1.01] = 50
    np.savez(
        directory / f"{name}_gt_flow_dist.npz",
        timestamps=start_s + true_times_s,
        x_flow_dist=flow_x,
        y_flow_dist=0 * flow_x,
    )
    return directory / f"{name}_data.hdf5"


@pytest.mark.parametrize("intervals", [1, 4])
def test_ground_truth_at_another_rate_is_paired_by_time(tmp_path, intervals):
    command = ["eval", str(write_sequence(tmp_path, "custom")), "--out", str(tmp_path / "report")]
    assert (
        main([*command, "--only", "flow", "--cut", "0", "1.01", "--intervals", str(intervals)]) == 0
    )
    report = json.loads((tmp_path / "report" / "scores.json").read_text())["flow"]
    assert report["frames"] == 23 - intervals
    assert report["models"][Settings.model]["aee_masked"] < 0.4 * intervals
    assert 0 < report["models"][Settings.model]["confident_aee_ratio"] < 1
    assert "from 0 s to 1.01 s, rows 0-95" in report["cut"]
    assert main(command) == 1


@pytest.mark.parametrize("intervals", [1, 4])
def test_exact_end_indexed_flow_has_no_error_against_mvsec(tmp_path, monkeypatch, intervals):
    """Each interval maps x to 0.9 x, so the flow differs between the start and end grids."""
    path, x = write_sequence(tmp_path, "custom"), np.tile(np.arange(128, dtype="f"), (96, 1))
    times_s = EPOCH_NS / S + np.arange(10) / 45
    start_indexed_px = np.stack([-0.1 * x] * len(times_s))
    np.savez(
        tmp_path / "custom_gt_flow_dist.npz",
        timestamps=times_s,
        x_flow_dist=start_indexed_px,
        y_flow_dist=0 * start_indexed_px,
    )
    flow = np.dstack([45 * (x - x / 0.9), 0 * x])
    monkeypatch.setattr(
        "event_recon_ros.evaluation.evaluator.reconstruct",
        lambda recording, settings, times_ns: (Result(t_ns, TEXTURE, flow) for t_ns in times_ns),
    )
    recording = open_recording(path)
    scores = Evaluator(recording, Settings(), [Settings.model]).score_flow(
        select_evaluation_range(recording, "flow", (0, 0.21)), intervals
    )
    assert scores.frame_count == 10 - intervals
    assert scores.by_model[Settings.model]["aee"] < (0.02 if intervals == 1 else 0.15)


def test_simulated_flow_is_end_indexed():
    assert not has_start_indexed_flow(SimulatedRecording(Simulation(seconds=0.1)))


def test_a_separate_flow_model_has_no_confident_aee_ratio(tmp_path):
    recording = open_recording(write_sequence(tmp_path, "custom"))
    scores = Evaluator(recording, Settings(), ["cgan-flow"]).score_flow(
        select_evaluation_range(recording, "flow", (0, 0.6))
    )
    assert set(scores.by_model["cgan-flow"]) == {"aee", "outliers", "aee_masked", "outliers_masked"}


@pytest.mark.parametrize("hot_pixels", [True, False])
def test_every_model_is_scored_with_the_same_filters(hot_pixels):
    for model in (Settings.model, "cgan", "e2vidx"):
        settings = Settings(model=model, hot_pixels=hot_pixels, background_ms=5)
        actual = get_evaluation_settings(settings).select_options(FilterOptions)
        assert actual == settings.select_options(FilterOptions)


def test_standard_sequences_get_their_evaluation_ranges(tmp_path, capsys):
    path = write_sequence(tmp_path, "outdoor_day1")
    recording = open_recording(path, width=346, height=260)
    assert (
        str(select_evaluation_range(recording, "flow", None))
        == "from 222.4 s to 240.4 s, rows 2-191, columns 45-300"
    )
    assert select_evaluation_range(recording, "image", None).span_s == (0, 60)
    assert main(["eval", str(path), "--only", "flow"]) == 1
    assert "set --cut" in capsys.readouterr().err


def test_model_names_are_escaped_in_the_markdown_report():
    scores = Scores(EvaluationRange(0, (0, 1), (0, 1), (0, 1)), 1, {"a|b <img src=x>": {"mse": 1}})
    last_row = format_report({"image": scores}).splitlines()[-1]
    assert last_row.replace("\\|", "").count("|") == 3
    assert "<img" not in last_row


def test_bench_runs_the_readers_once_for_all_sizes(monkeypatch, capsys):
    from event_recon_ros.benchmark import readers

    monkeypatch.setattr(readers, "time_readers", partial(readers.time_readers, 20_000, ["EVT4"]))
    assert main(["bench", "--parts", "readers", "--sizes", "64x48", "96x64"]) == 0
    assert capsys.readouterr().out.count("| EVT4") == 1


def test_report_has_every_score_and_a_comparison_image(tmp_path):
    command = [
        "eval",
        str(write_sequence(tmp_path, "custom")),
        "--out",
        str(tmp_path),
        "--model",
        "compact",
        "cgan",
    ]
    assert main([*command, "--only", "image", "--cut", "0.1", "0.15", "--lpips", "none"]) == 0
    report = json.loads((tmp_path / "scores.json").read_text())["image"]
    assert "lpips_backbone" not in report
    # The warp error needs a previous frame.
    assert report["omitted_frames"] == {"compact": {"warp": 1}, "cgan": {"warp": 1}}
    assert "frames omitted as NaN" in (tmp_path / "scores.md").read_text()
    assert set(report["models"]["cgan"]) == {
        "mse",
        "psnr",
        "ssim",
        "matched_ssim",
        "correlation",
        "detail",
        "fsim",
        "brisque",
        "warp",
    }
    assert cv2.imread(str(tmp_path / "comparison.png")).shape[1] == 3 * 128
