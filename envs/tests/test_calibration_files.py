"""Intrinsics as other programs save them."""

import json

import cv2
import numpy as np
import pytest

from twincell.envs import InputError
from twincell.envs.geometry import Intrinsics
from twincell.envs.images.calibration import read_calibration
from twincell.envs.images.captures import Captures

TRUE = Intrinsics(width=640, height=480, fx=610.5, fy=612.0, cx=322.25, cy=238.0)
K = np.array([[610.5, 0, 322.25], [0, 612, 238], [0, 0, 1]])
SIZE, IMAGE = {"width": 640, "height": 480}, np.zeros((480, 640))
REALSENSE = {**SIZE, "fx": 610.5, "fy": 612, "ppx": 322.25, "ppy": 238, "model": "brown_conrady", "coeffs": [0] * 5}
OPEN3D = {**SIZE, "intrinsic_matrix": K.T.ravel().tolist()}
ROWS, IDENTITY = K.ravel().tolist(), np.eye(3).ravel().tolist()
ROS = {**SIZE, "header": {"seq": 1}, "R": IDENTITY, "K": ROWS, "roi": {"x_offset": 0, "width": 0, "height": 0}}


@pytest.mark.parametrize(
    ("name", "stored", "unit"),
    [
        ("twincell.json", {"format": 1, **vars(TRUE), "depth_unit": 0.001}, 0.001),
        ("plain.json", vars(TRUE), None),
        ("realsense.json", {**REALSENSE, "format": "Z16", "depth_scale": 0.00025}, 0.00025),
        ("streams.json", {"depth_scale": 1e-4, "color": {**REALSENSE, "width": 1280, "fx": 9}, "d": REALSENSE}, 1e-4),
        ("open3d.json", OPEN3D, None),
        (
            "open3d-color.json",
            {"width": 1280, "height": 960, "intrinsic_matrix": [1221, 0, 0, 0, 1224, 0, 645, 476.5, 1]},
            None,
        ),
        ("open3d-bag.json", {**OPEN3D, "depth_scale": 4000.0}, 0.00025),
        ("open3d-view.json", {"extrinsic": np.eye(4).ravel().tolist(), "intrinsic": OPEN3D}, None),
        ("ros.json", ROS, None),
        ("bop.json", {str(n): {"cam_K": ROWS, "cam_R_w2c": IDENTITY, "depth_scale": 0.1} for n in range(2)}, None),
        ("matrix.JSON", K.tolist(), None),
        ("ros2-echo.yaml", "height: 480\nwidth: 640\nk:\n" + "".join(f"- {v}\n" for v in ROWS) + "---\nk: [", None),
        ("ros.yml", f"image_width: 640\nimage_height: 480\ncamera_matrix:\n  rows: 3\n  data: {ROWS}\n", None),
        ("opencv.yml", f"%YAML:1.0\n---\ncamera_matrix: !!opencv-matrix\n  dt: d\n  data: {ROWS}\n", None),
    ],
)
def test_each_programs_file_gives_the_same_camera(tmp_path, name, stored, unit):
    (path := tmp_path / name).write_text(stored if isinstance(stored, str) else json.dumps(stored), "utf-8-sig")
    camera = read_calibration(path, IMAGE.shape)
    assert (camera.intrinsics(path, tmp_path / "d.png", IMAGE), camera.depth_unit) == (TRUE, unit)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ('{"fx": 6', "cut short"),
        ({"serial": 7}, "no fx, fy, cx and cy.*--intrinsics"),
        ({"fx": 600}, "fy is wrong"),
        ({"color": REALSENSE, "depth": {**REALSENSE, "fx": 600}}, "several cameras .610.5,612,322.25,238 and 600,"),
        ({**REALSENSE, "width": 848}, "has 848×480"),
        ({"fx": 0.96, "fy": 1.28, "cx": 0.5, "cy": 0.5}, "cannot be fx,fy,cx,cy in pixels"),
        ({**ROS, "distortion_model": "equidistant", "D": [0] * 4}, "fisheye.*rectify"),
        ({**REALSENSE, "model": "distortion.kannala_brandt4"}, "fisheye"),
        ({**ROS, "D": [0.1, 0.2]}, "not OpenCV's"),
        ({"format": 2, "depth_unit": 0.001}, "upgrade twincell"),
    ],
)
def test_a_file_that_does_not_give_the_images_camera_says_why(tmp_path, stored, message):
    (path := tmp_path / "a.json").write_text(stored if isinstance(stored, str) else json.dumps(stored))
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        read_calibration(path, IMAGE.shape).intrinsics(path, tmp_path / "d.png", IMAGE)


BARREL = [-0.3, 0.1, 0.002, -0.001, 0.0]


@pytest.mark.parametrize(
    "stored",
    [
        {**ROS, "distortion_model": "plumb_bob", "D": BARREL},
        {**REALSENSE, "coeffs": BARREL},
        {"camera_matrix": {"data": ROWS}, "distortion_coefficients": {"rows": 1, "data": BARREL}},
        {"K": ROWS, "dist": [BARREL]},
        {**vars(TRUE), **dict(zip(("k1", "k2", "p1", "p2"), BARREL, strict=False))},
    ],
)
def test_a_frame_to_label_loses_the_distortion_that_its_file_gives(tmp_path, stored):
    x, y = 0.4, -0.3  # a point's ray, and where Brown's model puts it
    k1, k2, p1, p2, _ = BARREL
    r2 = x * x + y * y
    radial = 1 + k1 * r2 + k2 * r2 * r2
    bent = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    spot = TRUE.project(np.array([*bent, 1])).round().astype(int).tolist()
    (tmp_path / "intrinsics.json").write_text(json.dumps(stored))
    cv2.imwrite(tmp_path / "a-color.png", cv2.circle(np.zeros((480, 640, 3), np.uint8), spot, 4, (255,) * 3, -1))
    cv2.imwrite(tmp_path / "a-depth.png", cv2.circle(np.full((480, 640), 600, np.uint16), spot, 4, 500, -1))
    color, depth = Captures(tmp_path).frame("a")
    for shown in color[..., 0] > 0, np.isclose(depth, 0.5):
        assert np.argwhere(shown).mean(axis=0)[::-1] == pytest.approx(TRUE.project(np.array([x, y, 1])), abs=1)


def test_frames_beside_another_programs_file_can_be_labelled(tmp_path, caplog):
    (tmp_path / "intrinsics.json").write_text(json.dumps({"K": ROWS}))
    cv2.imwrite(tmp_path / "a-color.png", np.zeros((480, 640, 3), np.uint8))
    cv2.imwrite(tmp_path / "a-depth.png", np.full((480, 640), 600, np.uint16))
    captures = Captures(tmp_path)
    assert captures.intrinsics == TRUE and np.allclose(captures.frame("a").depth, 0.6)
    assert "0.001 m, so the scene is 0.60 m away" in caplog.text
    cv2.imwrite(tmp_path / "a-depth.png", np.full((480, 640), 2400, np.uint16))
    with pytest.raises(InputError, match=r"depth_unit in the camera's intrinsics\.json"):
        Captures(tmp_path)
