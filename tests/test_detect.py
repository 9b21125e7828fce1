"""`twincell detect`, on rendered tables whose contents are known, and on real frames where they are at hand."""

import io
import json
import math
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from twincell.agents.detection import ENV_IDS, detect
from twincell.benchmarks.detect import KINDS, random_frame
from twincell.cli.main import main
from twincell.envs import InputError
from twincell.envs.fruit.drawing import draw_grasps
from twincell.envs.fruit.spec import Grasp, fold
from twincell.envs.geometry import Intrinsics, invert, look_at, make_pose
from twincell.envs.images.distortion import widest_pinhole
from twincell.envs.images.reading import read_color, read_depth
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.robots.cameras import D435
from twincell.envs.sim.depth_noise import add_depth_noise

REAL = Path(os.environ["TWINCELL_TEST_DATA"], "rgbd")
HAMMER, LENS = "ToolHammer-v0", "617,617,319.5,239.5"
POSE = look_at((0.1, -0.25, 0.75), (0, 0, 0), up=(-0.5, 1, 0))
TABLE = mesh.box((4, 4, 0.02), (0, 0, -0.01), (0.2, 0.5, 0.3))
MALLET = [mesh.box((0.3, 0.028, 0.03), (0, 0, 0.015), 0.8), mesh.box((0.04, 0.12, 0.04), (0.15, 0, 0.02), 0.3)]


def on_table(u, v, depth, lens=D435):
    return (POSE @ (*np.array([(u - lens.cx) / lens.fx, (v - lens.cy) / lens.fy, 1]) * depth[v, u], 1))[:3]


@pytest.fixture(scope="module")
def frame():
    color, depth = Renderer([TABLE, *MALLET]).render(D435, POSE)
    return color, add_depth_noise(depth, np.random.default_rng(0)).round(3)


@pytest.fixture
def twincell(monkeypatch, tmp_path, capfd):
    """Runs the command in this process, and returns its error or what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["twincell", "detect", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capfd.readouterr()
        # Success comes with one line on the depth unit, and an error with nothing else.
        assert printed.err.count("\n") == (not ending.value.code)
        call.note = printed.err
        return ending.value.code or printed.out

    return call


@pytest.mark.parametrize("size", [(213, 160), (640, 480), (2560, 1920)])
def test_a_mallet_is_held_square_across_its_handle_at_any_image_size(size):
    lens = D435.resized(*size)
    depth = Renderer([TABLE, *MALLET]).render(lens, POSE, antialias=False).depth
    u, v, angle, below, quality = detect(HAMMER, depth, lens)[0]
    x, y, z = on_table(u, v, depth, lens)
    assert -0.14 < x < 0.04 and abs(y) < 0.006 and quality > 0.5
    # The network chooses the height. The fingertips must clear the table, and pass the handle's axis.
    assert 0.004 < z - below < 0.015
    across = np.diff(lens.project((invert(POSE) @ [[x, x], [0, 0.01], [z, z], [1, 1]])[:3].T), axis=0)[0]
    assert abs(math.sin(angle - math.atan2(across[1], across[0]))) < 0.15


@pytest.mark.parametrize("env", [ENV_IDS[0], ENV_IDS[-1]])
def test_any_one_thing_is_grasped_and_a_bare_table_is_not(env):
    rng = np.random.default_rng(0)
    for kind in KINDS:
        (color, depth), lens, thing = random_frame(rng, kind)
        best = detect(env, depth, lens, color)[0]
        assert thing[best.v, best.u] and best.depth > 0.003, kind
    for _ in range(3):
        (color, depth), lens, _ = random_frame(rng, "nothing")
        assert detect(env, depth, lens, color) == []


@pytest.mark.parametrize("side", [0.03, 0.04, 0.05])
def test_a_cube_is_held_by_its_faces(side):
    for turn in np.radians([10, 40, 75]):
        cube = mesh.box((side,) * 3, (0, 0, side / 2)).placed(make_pose((0.03, 0.02, 0), (0, 0, turn)))
        depth = Renderer([TABLE, cube]).render(D435, look_at((0, 0, 0.8), (0, 0, 0), (0, 1, 0)), antialias=False).depth
        best = detect(HAMMER, add_depth_noise(depth, np.random.default_rng(0)), D435)[0]
        assert abs(fold(best.angle + turn)) < math.radians(15)


@pytest.mark.parametrize("height", [0.05, 0.115, 0.14])
def test_a_can_is_held_around_its_middle(height):
    color, depth = Renderer([TABLE, mesh.cylinder(0.033, 0.0, height)]).render(D435, POSE, antialias=False)
    best = detect(ENV_IDS[0], depth, D435, color)[0]
    x, y, z = on_table(best.u, best.v, depth)
    assert math.hypot(x, y) < 0.012 and 0.035 < best.depth <= min(0.08, z - 0.003)


def test_a_mat_is_table_and_an_arm_is_not_a_thing():
    mat, arm = mesh.box((0.4, 0.25, 0.004), (0.02, 0, 0.002)), mesh.rod((0, 0.17, 0.14), (0, 0.9, 0.3), 0.02)
    assert detect(HAMMER, Renderer([TABLE, mat, arm]).render(D435, POSE).depth, D435) == []
    depth = Renderer([TABLE, mat, arm, *MALLET]).render(D435, POSE).depth
    grasps = detect(HAMMER, depth, D435)
    assert grasps and all(0.02 < on_table(u, v, depth)[2] < 0.05 for u, v, *_ in grasps)


def test_a_small_table_is_found_above_a_floor_that_fills_the_picture():
    room = [mesh.box((0.42, 0.3, 0.02), (0, 0, -0.01)), mesh.box((9, 9, 0.02), (0, 0, -0.7))]
    depth = Renderer([*room, *MALLET]).render(D435, POSE).depth
    u, v, *_ = detect(HAMMER, depth, D435)[0]
    assert (depth > 1.2).mean() > 0.65 and on_table(u, v, depth)[2] == pytest.approx(0.03, abs=0.002)


def test_a_cameras_bow_neither_hides_a_flat_tool_nor_makes_one():
    rows, columns = np.mgrid[-240:240, -320:320]
    bow = 1 + 0.025 * (rows**2 + columns**2) / 400**2  # 2 cm in the corners
    assert detect(HAMMER, Renderer([TABLE]).render(D435, POSE).depth * bow, D435) == []
    swell = 0.008 * np.exp(-(rows**2 + columns**2) / 50**2)
    assert detect(HAMMER, Renderer([TABLE]).render(D435, POSE).depth - swell, D435) == []
    depth = Renderer([TABLE, mesh.box((0.25, 0.02, 0.012), (0, 0, 0.006))]).render(D435, POSE).depth
    # On so flat a tool, some grasps are as low as the task allows, which is 5 mm above the true table.
    heights = [on_table(u, v, depth)[2] - below for u, v, _, below, _ in detect(HAMMER, depth * bow, D435)]
    assert min(heights) == pytest.approx(0.005, abs=0.0005) and max(heights) < 0.008


def test_a_thin_spanner_is_found_in_clean_depth():
    depth = Renderer([TABLE, mesh.box((0.21, 0.021, 0.006), (0, 0, 0.003))]).render(D435, POSE).depth
    assert on_table(*detect(HAMMER, depth, D435)[0][:2], depth)[2] == pytest.approx(0.006, abs=0.001)


def test_no_finger_lands_on_a_neighbour():
    wall = mesh.box((0.3, 0.1, 0.03), (-0.1, 0.078, 0.015))
    depth = Renderer([TABLE, wall, *MALLET]).render(D435, POSE).depth
    places = [on_table(u, v, depth) for u, v, *_ in detect(HAMMER, depth, D435)]
    assert places and min(x for x, *_ in places) > 0.055


def test_millimetres_are_not_taken_for_metres(frame):
    with pytest.raises(InputError, match="must be in metres"):
        detect(HAMMER, frame[1] * 1000, D435)


def _tiff(array):
    return cv2.imencode(".tif", array)[1].tobytes()


def _png(array):
    return cv2.imencode(".png", array)[1].tobytes()


def _npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_every_form_of_depth_reads_the_same(frame, tmp_path):
    metres = frame[1]
    counts = (metres * 1000).round().astype(np.uint16)
    forms = {
        "a.PNG": _png(counts),
        "b.png": _png(np.where(counts, counts, np.uint16(65535))),
        "c.tiff": _tiff(counts),
        "d.TIF": _tiff(np.where(counts, metres, np.float32("nan"))),
        "e.tif": _tiff(counts.astype(float)),
        "f.npy": _npy(np.where(counts, metres, np.inf)[..., None]),
        "g.NPY": _npy(np.asfortranarray(np.where(counts, counts.astype(int), -1).astype(">i4"))),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        np.testing.assert_allclose(read_depth(tmp_path / name), metres, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(read_depth(tmp_path / "a.PNG", 0.00025), metres / 4, atol=1e-6)


def test_every_form_of_colour_reads_the_same(frame, tmp_path):
    color = frame[0]
    PIL.Image.fromarray(color).convert("RGBA").save(tmp_path / "a.png")
    PIL.Image.fromarray(color).save(tmp_path / "b.TIFF")
    PIL.Image.fromarray(color).quantize().save(tmp_path / "c.png")
    PIL.Image.fromarray(color).save(tmp_path / "d.JPG", quality=95)
    (tmp_path / "e.tif").write_bytes(_tiff(color[..., ::-1] * np.uint16(257)))
    (tmp_path / "f.npy").write_bytes(_npy(color / 255))
    for path in tmp_path.iterdir():
        assert np.abs(read_color(path) - color.astype(int)).mean() < 1.5, path


def test_the_command_prints_json_alone_and_draws_without_overwriting(twincell, frame, tmp_path):
    color, depth = frame
    (tmp_path / "깊이 é.NPY").write_bytes(_npy(depth))
    PIL.Image.fromarray(color).save(tmp_path / "my colour.png")
    words = HAMMER, "--depth", "깊이 é.NPY", "--intrinsics", LENS, "--json"
    result = json.loads(twincell(*words, "--color", "my colour.png"))
    qualities, best = [grasp["quality"] for grasp in result["grasps"]], result["grasps"][0]
    assert qualities == sorted(qualities, reverse=True) and on_table(best["u"], best["v"], depth)[2] > 0.02
    picture = np.asarray(PIL.Image.open(result["picture"]))
    assert (picture[:40] == color[:40]).all() and (picture != color)[best["v"], best["u"]].any()

    inside = json.loads(twincell(*words, "--roi", "370,100,640,480"))
    assert best["u"] < 370 and inside["grasps"] and all(grasp["u"] >= 370 for grasp in inside["grasps"])
    assert (result["picture"], inside["picture"]) == ("깊이 é-grasps.png", "깊이 é-grasps-2.png")
    assert "no grasp" in twincell(*words[:-1], "--roi", "0,0,100,100")


@pytest.mark.parametrize(
    ("unit", "distance"), [(0.00025, 0.35), (0.00025, 0.6), (0.00025, 1.5), (0.0001, 0.16), (0.0001, 0.5)]
)
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_finer_counts_are_never_taken_for_millimetres(frame, tmp_path, unit, distance, dtype):
    metres = frame[1] * distance / np.median(frame[1][frame[1] > 0])
    (path := tmp_path / "d.npy").write_bytes(_npy((metres / unit).round().astype(dtype)))
    with pytest.raises(InputError, match=f" {distance:g} m with --depth-unit {unit:g}"):
        read_depth(path)
    np.testing.assert_allclose(read_depth(path, unit), metres, atol=unit)


@pytest.mark.parametrize("distance", [0.15, 0.4, 0.8, 1.15, 2.0])
def test_a_unit_is_taken_where_no_other_is_plausible(frame, tmp_path, distance):
    metres = frame[1] * distance / np.median(frame[1][frame[1] > 0])
    whole, fractional = (metres * 1000).round(), np.where(metres, metres * 1000 + 0.3, 0)
    for values in [metres] + [whole] * (distance < 1.2) + [fractional] * (distance > 0.3):
        (tmp_path / "d.npy").write_bytes(_npy(values))
        np.testing.assert_allclose(read_depth(tmp_path / "d.npy"), metres, atol=0.0006)
    (tmp_path / "d.npy").write_bytes(_npy(fractional / 10))
    with pytest.raises(InputError, match="--depth-unit"):
        read_depth(tmp_path / "d.npy")


def test_a_cameras_own_file_gives_the_intrinsics_and_the_unit(twincell, frame, tmp_path):
    (tmp_path / "mm.png").write_bytes(_png((frame[1] * 1000).round().astype(np.uint16)))
    (tmp_path / "l515.png").write_bytes(_png((frame[1] * 4000).round().astype(np.uint16)))

    def grasps(*words):
        return json.loads(twincell(HAMMER, "--json", "--depth", *words))["grasps"]

    right, median = grasps("mm.png", "--intrinsics", LENS), np.median(frame[1][frame[1] > 0])
    assert (
        right and f"0.001 m, so the scene is {median:.2f} m away and {median * 640 / 617:.2f} m wide" in twincell.note
    )
    assert "--depth-unit 0.00025" in twincell(HAMMER, "--depth", "l515.png", "--intrinsics", LENS)
    (tmp_path / "info.yaml").write_text("K: [617, 0, 319.5, 0, 617, 239.5, 0, 0, 1]")
    assert grasps("l515.png", "--intrinsics", "info.yaml", "--depth-unit", 0.00025) == right
    camera = {"fx": 617, "fy": 617, "ppx": 319.5, "ppy": 239.5, "depth_scale": 0.00025}
    (tmp_path / "intrinsics.json").write_text(json.dumps(camera))
    assert grasps("l515.png") == grasps("l515.png", "--intrinsics", LENS) == right and "0.00025 m" in twincell.note
    (tmp_path / "intrinsics.json").write_text('{"serial": 1}')
    assert "give --intrinsics" in twincell(HAMMER, "--depth", "mm.png")
    assert grasps("mm.png", "--intrinsics", LENS) == right


def test_colour_and_intrinsics_of_another_size_are_resized_if_they_are_the_same_view(twincell, frame, tmp_path):
    color, depth = frame
    large = color.repeat(2, axis=0).repeat(2, axis=1)
    for name, image in {"same": color, "large": large, "wide": large[120:840]}.items():
        PIL.Image.fromarray(image).save(tmp_path / f"{name}.png")
    (tmp_path / "d.npy").write_bytes(_npy(depth))
    # As `rostopic echo` prints it, for the large image.
    (tmp_path / "info.txt").write_text(
        'header: \n  seq: 7\n  stamp: \n    secs: 1\n    nsecs:  2\n  frame_id: "color"\nheight: 960\nwidth: 1280\n'
        'distortion_model: "plumb_bob"\nD: [0.0, 0.0, 0.0, 0.0, 0.0]\n'
        "K: [1234.0, 0.0, 639.5, 0.0, 1234.0, 479.5, 0.0, 0.0, 1.0]\nbinning_x: 0\n"
        "roi: \n  x_offset: 0\n  y_offset: 0\n  height: 0\n  width: 0\n  do_rectify: False\n---\n"
    )

    def result(*words):
        printed = json.loads(twincell(ENV_IDS[0], "--json", "--depth", "d.npy", "--intrinsics", *words))
        return printed["grasps"], Path(printed["picture"]).read_bytes()

    with_color, without = result(LENS, "--color", "same.png"), result(LENS)
    assert with_color[0] and with_color != without
    assert result("info.txt", "--color", "large.png") == with_color and "same view" in twincell.note
    assert result(LENS, "--color", "wide.png") == without and "depth alone" in twincell.note
    assert detect(ENV_IDS[0], depth, D435, large) == detect(ENV_IDS[0], depth, D435, color)
    assert detect(ENV_IDS[0], depth, D435, large[120:840]) == detect(ENV_IDS[0], depth, D435)


def test_a_raw_image_gives_the_grasp_of_a_rectified_one_in_its_own_pixels(twincell, tmp_path):
    wide, barrel = Intrinsics(width=640, height=480, fx=420.0, fy=420.0, cx=319.5, cy=239.5), [-0.25, 0.06, 0, 0]
    matrix = np.array([[420, 0, 319.5], [0, 420, 239.5], [0, 0, 1]])
    # The mallet lies near an edge, where the lens bends most. A wider camera sees all that the bent rays do.
    wider = Intrinsics(width=1800, height=1400, fx=840.0, fy=840.0, cx=899.5, cy=699.5)
    scene = Renderer([TABLE, *(part.placed(make_pose((0.4, 0, 0))) for part in MALLET)])
    pixels = np.mgrid[:640, :480].T.reshape(-1, 1, 2).astype(float)
    rays = cv2.undistortPoints(pixels, matrix, np.array(barrel)).reshape(480, 640, 2)
    columns, rows = np.moveaxis((rays * 840 + (899.5, 699.5)).round().astype(int), -1, 0)
    raw = scene.render(wider, POSE, antialias=False).depth[rows, columns]
    (tmp_path / "d.npy").write_bytes(_npy(raw))
    (tmp_path / "info.json").write_text(json.dumps({"K": matrix.ravel().tolist(), "D": barrel}))

    best = json.loads(twincell(HAMMER, "--json", "--depth", "d.npy", "--intrinsics", "info.json"))["grasps"][0]
    assert "distortion is removed" in twincell.note
    u, v, angle = best["u"], best["v"], best["angle"]
    point = POSE @ (*np.append(rays[v, u], 1) * raw[v, u], 1)
    pinhole = widest_pinhole(wide, barrel)
    straight = scene.render(pinhole, POSE, antialias=False).depth
    expected = detect(HAMMER, straight, pinhole)[0]
    assert math.dist(point[:3], on_table(expected.u, expected.v, straight, pinhole)) < 0.015 and abs(point[1]) < 0.008
    assert best["depth"] == pytest.approx(expected.depth, abs=0.004)
    ends = (invert(POSE) @ np.array([point, point + np.array([0, 0.01, 0, 0])]).T)[:3].T
    across = np.diff(cv2.projectPoints(ends, np.zeros(3), np.zeros(3), matrix, np.array(barrel))[0][:, 0], axis=0)[0]
    assert abs(math.sin(angle - math.atan2(across[1], across[0]))) < 0.15


def test_bad_input_gets_one_line_that_names_it(twincell, frame, tmp_path):
    color, depth = frame
    counts = (depth * 1000).astype(np.uint16)
    good = {"d.png": _png(counts), "d.tif": _tiff(counts), "d.npy": _npy(depth)}
    depths = {
        **{f"cut{name}": (content[: len(content) // 2], "cut short") for name, content in good.items()},
        **{f"text{name}": (b"not an image", "damaged or not") for name in good},
        "empty.png": (b"", "is empty"),
        "colour.png": (_png(color), "3 channels"),
        "preview.png": (_png(color[..., 0]), "8 bits"),
        "zeros.npy": (_npy(depth * 0), "no depth readings"),
        "microns.npy": (_npy(depth * 1e6), "metres or millimetres"),
        "tenths.npy": (_npy(depth * 1e4), "--depth-unit 0.0001"),
        "cloud.npy": (_npy(np.ones((5000, 3))), "each side must be"),
        "stack.npy": (_npy(np.ones((9, 48, 64))), "not one image"),
        "pickle.npy": (_npy(np.array([{}])), "damaged"),
        "wide.png": (_png(np.ones((40, 9000), np.uint16)), "to 8192"),
        "sparse.npy": (_npy(np.pad(depth[:3, :3], [(0, 477), (0, 637)])), "too few readings"),
        "d.exr": (b"?", ".png, .tif, .tiff, .npy"),
    }
    if find_spec("pyrealsense2"):
        depths["d.bag"] = b"?", "not a RealSense recording"
    for name, content in {**good, "half.png": _png(color[::2, ::2]), **{n: c for n, (c, _) in depths.items()}}.items():
        (tmp_path / name).write_bytes(content)
    cases = {f"--depth {name}": (name, cause) for name, (_, cause) in depths.items()} | {
        "--depth absent.png": ("absent.png", "no file"),
        "--depth d.npy --color d.png": ("d.png", "depth and not colour"),
        "--depth d.png --intrinsics 617,319.5,239.5": ("--intrinsics", "four numbers"),
        "--depth d.png --intrinsics 617,319.5,617,239.5": ("d.png", "cannot be fx,fy,cx,cy"),
        "--depth d.png --intrinsics 617,617,3195,2395": ("d.png", "cannot be fx,fy,cx,cy"),
        "--depth d.png --depth-unit 0": ("d.png", "give the right depth unit"),
        "--depth d.png --intrinsics 0.96,1.28,0.5,0.5": ("d.png", "in pixels"),
        "--depth d.png --roi 100,100,50,50": ("100,100,50,50", "x0,y0,x1,y1"),
        "--depth d.png --picture half.png": ("half.png", "already exists"),
        "--depth d.png --policy d.npy": ("d.npy", "damaged"),
    }
    before = sorted(tmp_path.iterdir())
    for line, parts in cases.items():
        error = twincell(HAMMER, "--intrinsics", LENS, *line.split())
        assert error.startswith("error: ") and all(part in error for part in parts) and "\n" not in error, line
    assert "--intrinsics" in twincell(HAMMER, "--depth", "d.png")
    assert HAMMER in twincell("ConnectorSearch-v0", "--depth", "d.png", "--intrinsics", LENS)
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.skipif(not REAL.is_dir(), reason="needs Berkeley AUTOLAB's frames, which are not ours to include")
@pytest.mark.parametrize("env", ENV_IDS)
def test_real_frames(env):
    lens = Intrinsics(width=640, height=480, fx=525, fy=525, cx=319.5, cy=239.5)
    for name in "clutter", "mallet":
        depth = read_depth(REAL / f"overhead/{name}_depth.npy")
        color = read_color(REAL / f"overhead/{name}_color.png")
        u, v, *_ = detect(env, depth, lens, color)[0]
        # Each row of the table is at one depth, and column 170 is bare.
        assert 200 < u < 480 and 100 < v < 340 and depth[v, u] < depth[v, 170] - 0.004
        depth[95:345, 195:485], color[95:345, 195:485] = depth[95:345, 170, None], color[95:345, 170, None]
        assert detect(env, depth, lens, color) == []


@pytest.mark.skipif(not REAL.is_dir(), reason="needs librealsense's sample recording")
def test_a_recording_brings_its_own_intrinsics_and_a_noisy_bare_wall_gives_no_grasp(twincell):
    result = json.loads(twincell(HAMMER, "--depth", next(REAL.glob("d435_bag/*.bag")), "--json"))
    assert result["grasps"] == [] and PIL.Image.open(result["picture"]).size == (640, 480)


def test_a_grasps_label_stands_out_on_a_white_table():
    white, grasps = np.full((480, 640, 3), 255, np.uint8), [Grasp(320, 240, 0.0, 0.04, 0.9)]
    bare, labelled = (draw_grasps(white, grasps, D435, labels=labels) for labels in (False, True))
    rows, columns = np.nonzero((bare != labelled).any(axis=2))
    label = labelled[rows.min() : rows.max(), columns.min() : columns.max()]
    assert np.median(label) < 100 and (label > 200).mean() > 0.02
