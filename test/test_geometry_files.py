"""Calibration files, `CameraInfo` messages and pose tables."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from builders import EPOCH_NS, BagBuilder, S

from event_recon_ros import Calibration, InputError
from event_recon_ros.formats.calibration_file import load_calibration
from event_recon_ros.formats.codecs.common_messages import to_calibration, to_gray_image
from event_recon_ros.formats.ground_truth.registry import open_ground_truth

CALIBRATION = Calibration(96, 64, 100, 101, 48, 32, "plumb_bob", (-0.1, 0.01))
ROS_YAML = (
    "image_width: 96\nimage_height: 64\ndistortion_model: plumb_bob\n"
    "camera_matrix: {data: [100, 0, 48, 0, 101, 32, 0, 0, 1]}\n"
    "distortion_coefficients: {data: [-0.1, 1e-2, 0, 0, 0]}\n"
)
ALIAS_BOMB = "a0: &a0 [1]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 10)
)
STEP = [[1, 0, 0, -0.1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def load_text(path, text, camera="left", **options):
    path.write_text(text)
    return load_calibration(path, camera, 96, 64, **options)


def read_poses(directory, text):
    (directory / "poses.txt").write_text(text)
    return list(open_ground_truth(directory / "poses.txt", "left").poses(None))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", ROS_YAML),
        ("a.yaml", ROS_YAML.replace("plumb_bob", "radtan")),
        ("a.yaml", ROS_YAML.replace("0, 48, 0, 101, 32, 0, 0, 1", "0, 0, 0, 101, 0, 48, 32, 1")),
        ("calib.txt", "100 101 48 32 -0.1 0.01 0 0 0"),
        ("calib.txt", "100 0.1 48\n0 101 32\n0 0 1\n-0.1 0.01 0 0\n"),
        ("calib.txt", "# cx cy fx fy k1 k2\n48 32 100 101 -0.1 0.01\n"),
        ("calib.txt", "\ufefffx;fy;cx;cy;k1;k2;p1;p2\r\n100;101;48;32;-0,1;0,01;0;0\r\n"),
    ],
)
def test_calibration_layouts_give_the_same_values(tmp_path, name, text):
    assert load_text(tmp_path / name, text) == CALIBRATION


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "image_width: 96", "camera_matrix"),
        ("a.yaml", ROS_YAML.replace("96", ".inf"), "infinity"),
        ("a.yaml", ALIAS_BOMB + ROS_YAML.replace("plumb_bob", "*a9"), "aliases"),
        ("calib.txt", "100 9 48\n0 101 32\n0 0 1\n", "camera_matrix must be"),
        ("calib.txt", "cx cy fx\n48 32 100 101\n", "header"),
    ],
)
def test_an_unusable_calibration_names_the_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        load_text(tmp_path / name, text)


@pytest.mark.parametrize("name", ["a.yaml", "a.txt"])
def test_a_huge_file_is_rejected_without_loading_it(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(InputError, match="1 MiB"):
        load_calibration(tmp_path / name, "left", 96, 64)
    if name == "a.txt":
        with pytest.raises(InputError, match="1 MiB"):
            open_ground_truth(tmp_path / name, "left")


def test_a_file_written_by_opencv_is_read(tmp_path):
    storage = cv2.FileStorage(str(tmp_path / "a.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 96)
    storage.write("image_height", 64)
    storage.write("camera_matrix", CALIBRATION.matrix)
    storage.write("distortion_coefficients", np.array([CALIBRATION.distortion]))
    storage.release()
    assert load_calibration(tmp_path / "a.yml", "left") == CALIBRATION


@pytest.mark.parametrize(
    ("topic", "camera", "index"),
    [
        ("/dvs/events", "left", 2),
        ("/davis/right/events", "left", 1),
        ("", "right", 1),
        ("", "left", 0),
    ],
)
def test_a_kalibr_camera_is_selected_by_rostopic_then_side(tmp_path, topic, camera, index):
    chain = {
        f"cam{i}": {"intrinsics": [100 + i, 100, 48, 32], "resolution": [96, 64], "rostopic": name}
        for i, name in enumerate(["/davis/left/image_raw", "/davis/right/image_raw", "/dvs/image"])
    }
    assert load_text(tmp_path / "a.yaml", yaml.dump(chain), camera, topic=topic).fx == 100 + index


def test_dsec_has_its_right_event_camera_at_cam3(tmp_path):
    document = {
        "intrinsics": {
            f"cam{i}": {"camera_matrix": [100 + i, 100, 48, 32], "resolution": [96, 64]}
            for i in range(4)
        },
        "extrinsics": dict.fromkeys(("T_10", "T_21", "T_32"), STEP),
    }
    right = load_text(tmp_path / "cam_to_cam.yaml", yaml.dump(document), "right")
    assert (right.fx, right.to_left_camera[0, 3]) == (103, pytest.approx(0.3))


def test_camera_info_applies_binning_roi_and_aliases(tmp_path):
    info = BagBuilder(tmp_path).camera_info(0, CALIBRATION)
    info.distortion_model, info.binning_x, info.binning_y = "radtan", 2, 1
    info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height = 8, 4, 80, 40
    assert to_calibration(info) == replace(CALIBRATION, width=40, height=40, fx=50, cx=19.75, cy=28)


def test_a_driver_placeholder_is_no_calibration(tmp_path):
    placeholder = Calibration(96, 64, 96, 96, 48, 32)
    assert to_calibration(BagBuilder(tmp_path).camera_info(0, placeholder)) is None


@pytest.mark.parametrize(("encoding", "channels"), [("mono16", 1), ("rgb16", 3), ("rgba16", 4)])
@pytest.mark.parametrize("byte_order", "<>")
def test_16_bit_frames_become_gray(tmp_path, encoding, channels, byte_order):
    pixels = np.full((4, 6 * channels), 200 * 256 + 9, f"{byte_order}u2").view(np.uint8)
    image = BagBuilder(tmp_path).image(0, pixels)
    image.encoding, image.width, image.is_bigendian = encoding, 6, byte_order == ">"
    assert to_gray_image(image).tolist() == [[200] * 6] * 4


@pytest.mark.parametrize(
    "text",
    [
        "{s} 1 2 3 0 0 0.6 0.8\n",
        "{s} 1 2 3 0 0 0.6 0.8,\n",
        "{ns} 1 2 3 0 0 0.6 0.8\n",
        "# timestamp tx ty tz qw qx qy qz\n{s} 1 2 3 0.8 0 0 0.6\n",
        "t,qx,qy,qz,qw,x,y,z\n{s},0,0,0.6,0.8,1,2,3\n",
        "t;x [mm];y [mm];z [cm];qx;qy;qz;qw\n{s};1000;2000;300;0;0;0,6;0,8\n",
        "#timestamp [ns],p_RS_R_x [m],p_RS_R_y [m],p_RS_R_z [m],q_RS_w [],q_RS_x [],q_RS_y [],"
        "q_RS_z [],v_RS_R_x [m s^-1],b_w_RS_S_x [rad s^-1]\n{ns},1,2,3,0.8,0,0,0.6,9,9\n",
        "1 nan nan nan nan nan nan nan\n2 0 0 0 0 0 0 0\n{s} 1 2 3 0 0 0.6 0.8\n9 1 2 3 0",
    ],
)
def test_pose_table_layouts_give_the_same_pose(tmp_path, text):
    (pose,) = read_poses(tmp_path, text.format(s=EPOCH_NS // S, ns=EPOCH_NS))
    assert (pose.t, pose.matrix[:3, 3].tolist()) == (EPOCH_NS, [1, 2, 3])
    assert pose.to_quaternion_xyzw() == pytest.approx([0, 0, 0.6, 0.8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t x y z roll pitch yaw speed\n1 1 2 3 0 0 0 1\n", "must name t x y z qx"),
        ("1 0 0 0 1 1 2 3\n", "norm of 3.87"),
        ("1 1 2 3 0 0 0\n2 1 2 3 0 0 0 1\n", "line 1"),
        ("no poses here\n", "no row of numbers"),
    ],
)
def test_an_unusable_pose_table_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_poses(tmp_path, text)
