"""The papers' capabilities beyond the 8-bit gray image."""

import cv2
import numpy as np
import pytest
from builders import MS, get_stream_events, write_text_directory

from event_recon_ros import Events, InputError, Reconstructor, Settings
from event_recon_ros.cli import main


def compute_last_result(events, **options):
    return Reconstructor(96, 64, Settings(**options)).push(events)[-1]


@pytest.mark.parametrize("model", ["cgan", "e2vidx"])
def test_the_papers_models_correlate_with_the_default(small_stream, model):
    default, other = (
        compute_last_result(get_stream_events(small_stream), model=name).image
        for name in (Settings.model, model)
    )
    assert np.corrcoef(default.ravel(), other.ravel())[0, 1] > 0.4


def test_flow_and_depth_models_replace_the_default_estimates(small_stream):
    events, outputs = get_stream_events(small_stream), "flow,relative_depth"
    learned = compute_last_result(events, model="cgan,cgan-flow,cgan-depth", outputs=outputs)
    predicted, measured = (
        np.median(result.flow, (0, 1))
        for result in (learned, compute_last_result(events, outputs=outputs))
    )
    assert predicted @ measured > 0.7 * np.linalg.norm(predicted) * np.linalg.norm(measured)
    assert (learned.relative_depth > 0).all()
    with pytest.raises(InputError, match="same output"):
        compute_last_result(events, model="cgan,compact")


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "grbg", "gbrg"])
def test_events_of_red_bayer_pixels_appear_in_the_red_channel(small_stream, pattern):
    gray = get_stream_events(small_stream)
    y_offset, x_offset = divmod(pattern.index("r"), 2)
    red = Events(gray.t, 2 * gray.x + x_offset, 2 * gray.y + y_offset, gray.p)
    image = Reconstructor(192, 128, Settings(bayer=pattern)).push(red)[-1].image
    assert image.shape == (128, 192, 3)
    assert image[..., 0].std() > 2 * image[..., 2].std()


def test_more_bits_quantize_the_same_image_more_finely(small_stream):
    coarse, fine = (
        compute_last_result(get_stream_events(small_stream), bits=bits).image for bits in (8, 16)
    )
    assert np.abs(fine / 257 - coarse).max() <= 0.51
    exact = compute_last_result(get_stream_events(small_stream), bits=32, outputs="flow").image
    assert np.abs(exact.clip(0, 1) * 65535 - fine).max() <= 0.51
    assert len(np.unique(fine)) > 10 * len(np.unique(coarse))


def test_smoothing_reduces_the_flicker_of_a_stateless_model(small_stream):
    from event_recon_ros.image_ops import warp_image

    events, errors = get_stream_events(small_stream), []
    flows = Reconstructor(96, 64, Settings(outputs="flow")).push(events)
    for smoothing in (0, 0.6):
        images = [
            result.image.astype("f")
            for result in Reconstructor(96, 64, Settings(model="cgan", smoothing=smoothing)).push(
                events
            )
        ]
        changes = [
            warp_image(images[index - 1], flows[index].flow * 0.033) - images[index]
            for index in range(10, 29)
        ]
        errors.append(np.nanmean(np.abs(changes)))
    assert errors[1] < 0.8 * errors[0]


def test_a_million_frames_a_second_over_an_interval(small_stream, tmp_path):
    input_directory, output_directory = (
        write_text_directory(tmp_path / "scene", small_stream),
        tmp_path / "out",
    )
    flags = [
        "--start",
        "0.5",
        "--duration",
        "0.0002",
        "--shift-ms",
        "0.001",
        "--lead-in",
        "0.4",
        "--no-video",
        "--bits",
        "16",
    ]
    assert main(["run", str(input_directory), "--out", str(output_directory), *flags]) == 0
    times_s = np.loadtxt(output_directory / "timestamps.txt")
    assert len(times_s) == 200
    assert np.diff(times_s) == pytest.approx(1e-6)
    first = cv2.imread(str(output_directory / "image" / "000000.png"), cv2.IMREAD_UNCHANGED)
    assert first.dtype == np.uint16
    assert first.std() > 10 * 257


def test_the_stack_image_shows_the_windows_polarities():
    events = Events(np.array([0, 1, 2, 40]) * MS, [3, 5, 5, 0], [2, 2, 2, 0], [1, -1, -1, 1])
    reconstructor = Reconstructor(96, 64, Settings(outputs="stack"))
    stack = (reconstructor.push(events) + reconstructor.flush())[0].stack
    assert stack[2, 5] < stack[2, 4] == 128 < stack[2, 3]
