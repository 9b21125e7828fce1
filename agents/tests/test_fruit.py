"""The grasp detector's parts, its training from trials and from marks, and the fruit task's policies."""

import json
import math
from dataclasses import replace

import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

from twincell.agents import collect, load_policy, shards, train
from twincell.agents.dataset import stack
from twincell.agents.evaluation import play, summarize
from twincell.agents.fruit import cornell, fitting, labels, patches
from twincell.agents.fruit.backbones import Backbone
from twincell.agents.fruit.detector import Candidates, Detector, _between_neighbours
from twincell.agents.fruit.network import GraspNet, Heads
from twincell.encoders.threads import one_thread
from twincell.envs import InputError
from twincell.envs.fruit.spec import Grasp, fold
from twincell.envs.fruit.table_map import TableMap
from twincell.envs.geometry import invert, look_at, make_pose
from twincell.envs.images.captures import Captures, Mark
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.robots.cameras import D435
from twincell.envs.sim.depth_noise import add_depth_noise
from twincell.envs.task import SimulatedCell

FRUIT = "FruitGrasp-v0"
TABLE = mesh.box((1.6, 1.2, 0.1), (0, 0, -0.05), (0.5, 1.0, 0.0))
OVERHEAD = look_at((0, 0, 0.8), (0, 0, 0), (0, 1, 0))


@pytest.fixture(autouse=True)
def _one_thread():
    with one_thread():
        yield


def rod(x=0.0, y=0.0, heading=0.0):
    return mesh.rod((-0.09, 0, 0.018), (0.09, 0, 0.018), 0.018, (0.9, 0.2, 0.7)).placed(
        make_pose((x, y, 0), (0, 0, heading))
    )


def frame_of(*things, lens=D435, eye=OVERHEAD):
    color, depth = Renderer([*things, TABLE]).render(lens, eye, antialias=False)
    return color, add_depth_noise(depth, np.random.default_rng(0))


@pytest.mark.parametrize("stride", [4, 8])
def test_one_pass_over_a_map_scores_each_anchor_as_its_patch_does(stride):
    network, layers = GraspNet(), np.random.default_rng(0).integers(256, size=(104, 88, 4), dtype=np.uint8)
    wanted = np.argwhere(np.ones((40 // stride + 1, 24 // stride + 1)))
    alone = network.predict(np.stack([layers[i : i + 64, j : j + 64] for i, j in wanted * stride]))[0]
    assert alone.std() > 1e-3
    np.testing.assert_allclose(network.scan(layers, stride, wanted[:, ::-1] * stride + 31.5), alone, atol=1e-5)


def test_a_patch_is_what_opencv_warps():
    layers = cv2.GaussianBlur(np.random.default_rng(0).integers(256, size=(90, 120, 4), dtype=np.uint8), (0, 0), 1)
    warp = cv2.getRotationMatrix2D((61.2, 44.7), math.degrees(0.3), 1) + np.array(
        [(0, 0, 31.5 - 61.2), (0, 0, 31.5 - 44.7)]
    )
    (ours,) = patches.cut(layers, [(61.2, 44.7)], [0.3])
    assert np.abs(ours.astype(int) - cv2.warpAffine(layers, warp, (64, 64))).max() <= 2
    assert (patches.cut(layers, [(500, 0)], [0.3]) == patches.BARE).all()


def test_a_quarter_turn_changes_nothing_for_the_polar_backbone():
    network, layers = GraspNet("polar"), np.random.default_rng(0).integers(256, size=(90, 90, 4), dtype=np.uint8)
    outputs = np.array(network.predict_at(layers, np.full((3, 2), 44.3), np.array([0.2, 0.2 + math.pi / 2, 0.9])))
    same, other = (np.abs(outputs[:, index] - outputs[:, 0]).max() for index in (1, 2))
    assert same < other / 20


def test_the_policy_shows_its_convolutions_few_shapes(monkeypatch):
    # Torch keeps about a megabyte for each.
    shapes, convolve = set(), torch.nn.functional.conv2d
    monkeypatch.setattr("torch.nn.functional.conv2d", lambda x, *rest: shapes.add(x.shape) or convolve(x, *rest))
    network = GraspNet()
    for size in range(68, 97, 4):
        network.scan(np.zeros((100, 100, 4), np.uint8), 4, np.array([(0, 0), (size - 64, 100 - size)]) + 31.5)
    assert len(shapes) == len(network.backbone.layers)
    shapes.clear()
    for places in (14, 15, 29):
        network.predict(np.zeros((9 * places, 64, 64, 4), np.uint8))
    assert {shape[0] for shape in shapes} == {9, 126}


def test_the_papers_backbone_has_the_papers_size():
    with torch.device("meta"):
        network = GraspNet("vgg16")
        assert network.backbone.frozen(torch.zeros(1, 4, 480, 640)).shape == (1, 1024, 15, 20)
        assert network(network.prepare(np.zeros((3, 64, 64, 4), np.uint8))).depth.shape == (3,)
    assert round(sum(p.numel() for p in network.parameters()) / 1e5) == 344


def test_each_of_36_rotations_carries_its_own_outcome():
    # A bar at 20°, along or across which a grasp works, and at 40° from which it does not.
    kept = np.tile(patches.BARE.astype(np.uint8), (80, 80, 1))
    rows, columns = np.indices((80, 80)) - 39.5
    kept[np.abs(rows * math.cos(math.radians(20)) - columns * math.sin(math.radians(20))) < 3, 3] = 120
    outcomes = np.full(9, np.nan)
    outcomes[[0, 4]] = 1, 0
    marks = stack([labels.make_label(kept, math.radians(20), outcomes, 0.03)] * 600)
    network = GraspNet()
    network.backbone = Backbone()  # which passes patches through
    inputs, targets = fitting.batch_of(network, marks, fitting.Fitting(), np.random.default_rng(0))
    v, u = np.indices((64, 64)) - 31.5
    bars = (inputs[:, 3].numpy() > 1) * (np.hypot(u, v) < 30)
    headings = np.degrees(np.angle((bars * (u + 1j * v) ** 2).sum(axis=(1, 2))) / 2)
    off = np.abs((headings + 45) % 90 - 45)
    assert len(np.unique((headings / 10).round() % 18)) == 18 and (targets.position == 1).all()
    assert off[targets.angle == 1].max() < 3 and np.abs(off[targets.angle == 0] - 40).max() < 3


def test_the_losses_are_the_papers():
    heads = Heads(*torch.tensor([[0.0, 0.0], [math.log(3), 5.0], [0.06, 0.07]]))
    targets = Heads(*torch.tensor([[1.0, 0.0], [1.0, math.nan], [0.04, math.nan]]))
    multi_task = math.log(2) + (math.log(4 / 3) + 2 * 0.25) / 2
    assert fitting.loss(heads, targets, fitting.Fitting(), 2) == pytest.approx(multi_task)
    assert fitting.loss(heads, targets, fitting.Fitting(), 1) == pytest.approx(multi_task - math.log(2))
    assert fitting.loss(heads, targets, fitting.Fitting(loss="mse"), 2) == pytest.approx(0.25 + (0.0625 + 0.25) / 2)


def test_the_shipped_policy_clears_tables_that_the_baselines_fumble():
    whole, quick = (gym.make(FRUIT, split="validation", cell=SimulatedCell(shortcuts=each)) for each in (False, True))
    shipped, highest, random = (
        summarize(list(play(env, load_policy(env, name), range(tables))))
        for env, name, tables in ((whole, None, 2), (quick, "highest-point", 2), (quick, "random", 1))
    )
    assert shipped["cleared"] == 2 and shipped["success_rate"] > max(0.8, highest["success_rate"])
    assert highest["success_rate"] > 0.3 > random["success_rate"]
    assert sum(kind["attempts"] for kind in shipped["kinds"].values()) == shipped["attempts"]


def test_a_policy_does_not_repeat_a_grasp_that_failed():
    env = gym.make(FRUIT)
    policy, observation = load_policy(env), env.reset(seed=0)[0]
    first, state = policy.predict(observation)
    assert state[0].shape[1] == env.spec.max_episode_steps
    assert np.abs(policy.predict(observation, state)[0] - first).max() > 0.05
    np.testing.assert_array_equal(policy.predict(observation, state, episode_start=np.array([True]))[0], first)
    # With nothing to see, it asks for something that the env refuses.
    blind = {**observation, "depth": 0 * observation["depth"]}
    assert env.step(policy.predict(blind)[0])[4]["failure"] in ("out_of_bounds", "no_depth")


@pytest.mark.parametrize("stride", [9, 18])
@pytest.mark.parametrize(
    ("lens", "eye", "colored"),
    [
        (D435, OVERHEAD, True),
        (replace(D435.resized(1024, 768), fx=840, fy=840), look_at((0, -0.2, 0.7), (0, 0, 0)), False),
    ],
    ids=["overhead", "tilted, without colour"],
)
def test_a_rod_is_grasped_across_its_middle_and_a_robot_is_left_alone(lens, eye, colored, stride):
    robot = mesh.cylinder(0.04, 0.0, 0.25).placed(make_pose((-0.2, -0.1, 0)))
    color, depth = frame_of(rod(0.1, 0.05, 0.4), robot, lens=lens, eye=eye)
    detector = Detector.load(stride=stride)
    grasps = detector.detect(color if colored else None, depth, lens)
    ends = np.array([(0.1 + step * math.cos(0.4), 0.05 + step * math.sin(0.4), 0.036, 1) for step in (0, 0.01)])
    middle, ahead = lens.project((ends @ invert(eye).T)[:, :3])
    metres = [math.dist(grasp[:2], middle) / math.dist(middle, ahead) * 0.01 for grasp in grasps]
    assert metres[0] < 0.035 and max(metres) < 0.11 and grasps[0].quality > 0.8
    assert abs(fold(grasps[0].angle - math.atan2(*(ahead - middle)[::-1]))) < math.radians(16)
    assert 0.024 < grasps[0].depth < 0.036
    assert not detector.detect(color, depth, lens, allowed=depth > 10)


def test_the_second_look_puts_the_fingers_beside_neighbours():
    # Pegs stand 6 cm from a rod's middle, where the fingers of a grasp along it land.
    spots = [0.06 * np.exp(1j * math.radians(20 + turn)) for turn in (45, 135)]
    pegs = [mesh.cylinder(0.012, 0.0, 0.03).placed(make_pose((spot.real, spot.imag, 0))) for spot in spots]
    worth = []
    for count in range(3):
        table = TableMap(*frame_of(rod(heading=math.radians(20)), *pegs[:count]), D435)
        even = Candidates(table.grid.cells((0, 0))[None], np.radians([-20, -45]), np.ones((1, 2)), np.zeros((1, 2)))
        worth.append(_between_neighbours(table, even).qualities[0])
    free, one, two = worth
    assert free[0] > 0.95 > one[0] > 0.7 > 0.5 > two[0] and two[1] == pytest.approx(free[1], abs=0.05)


@pytest.mark.parametrize("container", ["crate", "bowl"])
def test_the_shipped_policy_empties_a_container_without_aiming_at_it(container):
    with gym.make(FRUIT, container=container, split="validation", cell=SimulatedCell(shortcuts=True)) as env:
        # Several piles, since rounding decides how any one of them falls.
        episodes = list(play(env, load_policy(env), range(3), options={"count": 10}))
    assert np.mean([each.reward for each in episodes]) >= 8 and np.mean([each.steps for each in episodes]) <= 14
    assert "container" not in {info["kind"] for each in episodes for info in each.infos}


def test_the_search_leaves_the_pile_as_it_was_and_then_succeeds():
    with gym.make(FRUIT, container="crate", split="validation", cell=SimulatedCell(shortcuts=True)) as env:
        observation, layout = env.reset(seed=0, options={"count": 5})[0], env.unwrapped.scene.layout
        before = [layout.pose(body) for body in layout.present]
        action = load_policy(env, "search").predict(observation)[0]
        np.testing.assert_array_equal([layout.pose(body) for body in layout.present], before)
        assert env.step(action)[1] == 1


def test_no_grasp_is_aimed_at_the_table_between_two_fruit():
    table = TableMap(*frame_of(rod(y=0.022), rod(y=-0.022)), D435)
    found = Candidates(table.grid.cells([(0, 0.1), (0, 0)]), np.zeros(1), np.ones((2, 1)), np.full((2, 1), 0.03))
    ((grasp, place, _),) = found.grasps(table)
    height = 0.8 - table.depth[grasp.v, grasp.u]
    assert place == 1 and height > 0.007 and 0.003 < height - grasp.depth < 0.006


def test_an_empty_table_has_no_grasp_and_a_misshapen_image_is_named():
    color, depth = frame_of(eye=look_at((0, -0.2, 0.7), (0, 0, 0)))
    assert Detector.load().detect(color, depth, D435) == []
    with pytest.raises(InputError, match=r"color must have shape \(480, 640, 3\)"):
        Detector.load().detect(color[1:], depth, D435)


def test_training_is_repeatable_and_takes_collected_shards(tmp_path):
    tiny = {"rounds": 2, "trials": 8, "shard": 4, "epochs": 1, "early_epochs": 1, "centring_epochs": 1}
    for name in "ab":
        train(FRUIT, tmp_path / name, settings=tiny, workers=1, progress=False)
    a, b = (GraspNet.load(tmp_path / name / "policy.safetensors").state_dict() for name in "ab")
    assert all(torch.equal(a[key], b[key]) for key in a)

    collect(FRUIT, tmp_path / "trials", trials=10, policy=tmp_path / "a", workers=1, progress=False)
    marks = shards.read([tmp_path / "trials"])
    assert np.isfinite(marks["outcomes"]).sum() == 10
    assert (np.isfinite(marks["depth"]) == (marks["outcomes"] == 1).any(axis=1)).all()
    settings = {"data": tmp_path / "trials", "epochs": 1}
    train(FRUIT, tmp_path / "c", method="single-stage", settings=settings, progress=False)
    assert not list((tmp_path / "c").rglob("shard-*"))
    assert Detector.load(tmp_path / "c", 18).detect(*frame_of(rod()), D435)
    with pytest.raises(InputError, match="holds no shards"):
        train(FRUIT, tmp_path / "d", settings={"data": tmp_path / "c"}, progress=False)


def test_marks_teach_the_shipped_policy_where_to_grasp(tmp_path):
    folder = tmp_path / "frames"
    folder.mkdir()
    (folder / "intrinsics.json").write_text(json.dumps({"format": 1, **vars(D435), "depth_unit": 0.001}))
    color, depth = frame_of(rod(heading=-0.3))
    Image.fromarray(color).save(folder / "0-color.png")
    Image.fromarray((depth * 1000).round().astype(np.uint16)).save(folder / "0-depth.png")

    def mark(pixels, good):
        u, v = round(320 + pixels * math.cos(0.3)), round(240 + pixels * math.sin(0.3))
        return Mark(u=u, v=v, good=good, **({"angle": 0.3, "depth": 0.03} if good else {}))

    # Against all that it has learnt: the ends are good, and the middle is bad.
    marks = [mark(pixels, abs(pixels) > 40) for pixels in (-52, -46, -20, -10, 0, 10, 20, 46, 52)]
    Captures(folder).save_marks("0", marks)
    stored = stack(list(labels.read_labels(folder)))
    assert stored["angle"][0] == pytest.approx(0.3, abs=0.01) and stored["patch"][:, 40, 40, 3].min() > 60
    train(FRUIT, tmp_path / "run", labels=folder, settings={"epochs": 120}, progress=False)
    before, after = (Detector.load(source).detect(color, depth, D435)[0] for source in (None, tmp_path / "run"))
    assert math.dist(before[:2], (320, 240)) < 30 < math.dist(after[:2], (320, 240))

    camera = json.loads((folder / "intrinsics.json").read_text())
    for change, name in ({"coeffs": [0.1, 0, 0, 0, 0]}, "lens distortion"), ({"depth_unit": 0.00101}, "depth unit"):
        (folder / "intrinsics.json").write_text(json.dumps(camera | change))
        with pytest.raises(InputError, match=f"the labels' {name} has changed"):
            train(FRUIT, tmp_path / "run", labels=folder, settings={"epochs": 120}, progress=False)
    (folder / "intrinsics.json").write_text(json.dumps(camera))
    Captures(folder).save_marks("0", marks[:-1])
    with pytest.raises(InputError, match="labels have changed"):
        train(FRUIT, tmp_path / "run", labels=folder, settings={"epochs": 120}, progress=False)
    with pytest.raises(InputError, match="add --labels"):
        train(FRUIT, tmp_path / "nothing", method="marks-only")
    with pytest.raises(InputError, match="does not train on labels"):
        train("ToolSweep-v0", tmp_path / "tools", labels=folder)


def test_an_action_and_its_grasp_are_one():
    grasp = Grasp(17, 401, -0.3, 0.031)
    assert Grasp.from_action(grasp.action(D435).astype(np.float32), D435) == pytest.approx(grasp)


def test_cornell_rectangles_and_point_clouds_are_read(tmp_path):
    (folder := tmp_path / "01").mkdir()
    Image.fromarray(np.zeros((40, 60, 3), np.uint8)).save(folder / "pcd0100r.png")
    (folder / "pcd0100cpos.txt").write_text("0 0 \n3 4\n-1 7\n-4 3\nNaN NaN\n1 1\n2 2\n3 3\n")
    (folder / "pcd0100cneg.txt").write_text("")
    (folder / "pcd0100.txt").write_text("FIELDS x y z rgb index\nDATA ascii\n300 0 400 0 61\n0 0 1000 0 62\n")
    (sample,) = cornell.read_samples(tmp_path)
    np.testing.assert_allclose(np.hstack([*sample.good.centers, *sample.good[1:]]), (-0.5, 3.5, math.atan2(4, 3), 5))
    assert not len(sample.bad.angles) and sample.ranges()[1, :4].tolist() == [0, 0.5, 1, 0]
    (folder / "pcd0100cneg.txt").write_text("1 2 3")
    with pytest.raises(InputError, match=r"pcd0100cneg\.txt must hold"):
        cornell.read_samples(tmp_path)
