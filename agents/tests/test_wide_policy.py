"""The policy with memory: its parts, its training and its adaptation."""

import shutil

import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
from threadpoolctl import ThreadpoolController

from twincell.agents import fitting, load_policy, train
from twincell.agents.connector.sac import mirror as mirrored_history
from twincell.agents.connector.wide import belief, readings
from twincell.agents.connector.wide.memory import Candidates, basis
from twincell.agents.connector.wide.policy import FrozenNetworks
from twincell.agents.run import Run, read_config, read_table
from twincell.agents.tasks import evaluate
from twincell.encoders import AssemblyFeatures, ImageFeatures
from twincell.encoders.muon import Muon
from twincell.encoders.offset import upright
from twincell.envs import InputError
from twincell.envs.task import SimulatedCell

ID = "ConnectorSearch-v0"
WIDE = {"randomize": "wide", "connector": "random"}
TINY = {
    "images": 20,
    "image_steps": 2,
    "image_width": 4,
    "round_episodes": 2,
    "filter_steps": 2,
    "updates": 2,
    "width": 8,
}


def run(out, settings, **keywords):
    train(ID, out, settings=settings, workers=1, progress=False, **keywords)


def solved(episodes, source=None, **keywords):
    return sum(each.success for each in evaluate(ID, source, episodes=episodes, split="validation", **keywords))


def test_the_shipped_policy_seats_plugs_in_wide_scenes_where_chance_fails():
    assert solved(30, **WIDE) >= 27 and solved(12, "random", **WIDE, image_size=16) <= 9


def test_it_finds_the_hole_by_touch_with_its_camera_covered():
    env = gym.make(ID, connector="hdmi", split="validation")
    policy, found = load_policy(env), 0
    for seed in range(10):
        observation, state, done = env.reset(seed=seed)[0], None, False
        while not done:
            action, state = policy.predict({**observation, "image": 0 * observation["image"]}, state)
            observation, _, terminated, truncated, info = env.step(action)
            done = terminated or truncated
        found += info["is_success"]
    assert found >= 8


def test_a_new_episode_forgets_the_last_and_leaves_its_neighbours_in_the_batch_alone():
    env = gym.make(ID, **WIDE)
    policy, observations = load_policy(env), [env.reset(seed=seed)[0] for seed in range(2)]
    batch = {key: np.stack([each[key] for each in observations]) for key in observations[0]}
    first, state = policy.predict(batch)
    second, restarted = policy.predict(batch, state)[0], policy.predict(batch, state, np.array([True, False]))[0]
    assert restarted == pytest.approx(np.array([first[0], second[1]]), abs=1e-5) and (first != second).any(1).all()


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_camera_on_its_side_or_upside_down_gives_the_same_image(quarters):
    observation = gym.make(ID).reset(seed=0)[0]
    image, level = observation["image"], np.array([[0.6, -0.8, 0.0], [0.4, 0.3, 0.87]])
    # A quarter turn anticlockwise takes what pointed down the image to its right.
    turned = (
        np.ascontiguousarray(np.rot90(image, quarters)),
        np.linalg.matrix_power([[0, 1], [-1, 0]], quarters) @ level,
    )
    restored, projection = upright(*turned)
    assert (restored == image).all() and projection == pytest.approx(level)


def test_a_mirrored_reading_is_the_reading_of_the_mirrored_scene():
    class Symmetric:
        """Sees the plug a little to the right, in both the image and its mirror image."""

        def __init__(self, side):
            self.side = side

        def locate(self, image, projection):
            to_tool = np.linalg.inv(projection[:, :2])
            return np.array([*to_tool @ (0.3 * self.side, 0.5), 0, 0.1, 0.2]), to_tool * (0.2, 0.4)

    env, action, signs = gym.make(ID, **WIDE), np.array([0.4, -0.7]), np.array([1, -1])
    env.reset(seed=1)
    seen = env.step(action)[0]
    other = {key: mirrored_history(seen[key][None], signs)[0] for key in ("wrench", "velocity")}
    other |= {"image": seen["image"], "projection": seen["projection"] * (1, -1, 1) * [[-1], [1]]}
    expected = readings.read(Symmetric(-1), other, action * signs)
    (found,) = readings.transformed(readings.read(Symmetric(1), seen, action)[None], np.diag(signs)[None])
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("symmetry", readings.SYMMETRIES)
def test_turned_features_are_those_of_the_turned_belief(symmetry):
    def features(holes):
        mean, _, masses = belief._summary(np.full((1, 9), 1 / 9, np.float32), holes[None].astype(np.float32))
        return np.column_stack([mean, np.zeros((1, 4)), masses, np.zeros((1, 3))])

    holes = np.random.default_rng(0).normal(0.3, 1.2, (2, 9))
    assert belief.transformed(features(holes), symmetry) == pytest.approx(features(symmetry @ holes), abs=1e-5)


@pytest.mark.parametrize("size", [64, 48])
def test_decisions_in_numpy_are_those_of_the_networks_in_torch(size):
    env, rng = gym.make(ID, **WIDE, image_size=size), np.random.default_rng(0)
    networks, observations = load_policy(env).networks, [env.reset(seed=seed)[0] for seed in range(3)]
    frozen, images = FrozenNetworks(networks), np.stack([each["image"] for each in observations])

    def check(found, expected):
        assert found == pytest.approx(expected.numpy(), rel=1e-3, abs=2e-4)

    check(np.array([*map(frozen.encoder, images)]), networks.vae.encoder(torch.from_numpy(images)))
    rows = np.array([readings.read(frozen.encoder, each, rng.uniform(-1, 1, 2)) for each in observations])
    steps, moves = np.arange(3)[:, None], rows[:, readings.ACTION].copy()
    functions = basis(rng.normal(0, 2, (3, 2, 20)).astype(np.float32), moves, moves, rows)
    stages = []
    for each in (frozen.filter, networks.filter):
        context = each.context(rows, rows[::-1], rows / 2, steps)
        evidence = each.evidence(context, functions)
        stages.append([each.moves(context, rows), evidence, each.log_density(context, evidence, 3 * evidence)])
    for found, expected in zip(*stages, strict=True):
        check(found, expected)
    features = rng.normal(size=(3, belief.FEATURES)).astype(np.float32)
    hidden, noise = networks.hidden(torch.from_numpy(features)), np.random.default_rng(1).normal(size=(3, 2))
    check(frozen.act(features), networks.mean(hidden).tanh())
    sampled = networks.mean(hidden) + torch.from_numpy(noise) * networks.log_std(hidden).clamp(-20, 2).exp()
    check(frozen.act(features, np.random.default_rng(1)), sampled.tanh())


def test_a_decision_takes_one_blas_thread_and_gives_the_others_back(monkeypatch):
    env, blas, during = gym.make(ID), ThreadpoolController().select(user_api="blas"), set()
    policy, observation = load_policy(env), env.reset(seed=0)[0]
    monkeypatch.setattr(belief, "basis", lambda *a: during.update(x["num_threads"] for x in blas.info()) or basis(*a))
    with blas.limit(limits=2):
        before = blas.info()
        policy.predict(observation)
        assert during == {1} and blas.info() == before


def test_the_candidates_integrate_a_gaussian():
    points, log_areas = Candidates.spiral(1400, 2.7)
    density = np.exp(-((points - [[1.5], [-2.0]]) ** 2).sum(0) / 2) / (2 * np.pi)
    assert density @ np.exp(log_areas) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_muon_steps_as_torchs_own_does(shape):
    torch.manual_seed(0)
    ours, theirs = torch.nn.Parameter(torch.ones(shape)), torch.nn.Parameter(torch.ones(shape))
    optimizers = Muon([ours], 0.1, 0.02), torch.optim.Muon([theirs], 0.1, weight_decay=0.02, momentum=0.9)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).abs().max() < 0.05 * (theirs - 1).abs().max()


def test_a_fit_that_is_interrupted_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_SAVE_EVERY", 1)

    def fit(name, stop_after=None):
        torch.manual_seed(0)
        network, calls = torch.nn.Linear(3, 1), []

        def losses():
            calls.append(None)
            if len(calls) == stop_after:
                raise KeyboardInterrupt
            return {"error": (network(torch.randn(4, 3)) - 1).square().mean()}

        fitting.fit_stage(Run(tmp_path / name, False, None), "fit", network, losses, 120, 0.01, 0)
        return network.weight.tolist(), len(calls)

    with pytest.raises(KeyboardInterrupt):
        fit("cut", stop_after=70)
    assert fit("cut") == (fit("whole")[0], 70)


def test_wide_scenes_train_with_their_own_method_which_resumes(tmp_path):
    run(tmp_path / "whole", TINY | {"episodes": 3}, seed=2**32 - 1, **WIDE)
    assert read_config(tmp_path / "whole")["method"] == "wide" and len(read_table(tmp_path / "whole", "metrics")) == 2
    whole = (tmp_path / "whole/policy.safetensors").read_bytes()
    for episodes in (1, 3):
        run(tmp_path / "cut", TINY | {"episodes": episodes}, seed=2**32 - 1, **WIDE)
        assert not any(tmp_path.glob("cut/data/pictures-*"))
        # As a kill just after the VAE is written leaves it.
        (tmp_path / "cut/data/pictures-000000.safetensors").touch()
    assert (tmp_path / "cut/policy.safetensors").read_bytes() == whole
    assert AssemblyFeatures(gym.make(ID, **WIDE), tmp_path / "cut").reset(seed=0)[0].shape == (6,)
    with pytest.raises(InputError, match="--env randomize=wide"):
        run(tmp_path / "other", TINY, method="wide")


def test_a_deleted_shard_or_policy_of_a_finished_round_is_made_again_as_it_was(tmp_path):
    def weights_after(folder, episodes):
        run(folder, TINY | {"episodes": episodes, "round_episodes": 1}, **WIDE)
        return (folder / "policy.safetensors").read_bytes()

    weights_after(tmp_path / "whole", 2)
    cut = shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    whole, kept = weights_after(tmp_path / "whole", 3), cut / "data/policy-2.safetensors"
    (cut / "data/searches-2-000000.safetensors").unlink()
    written = kept.stat().st_mtime_ns
    assert weights_after(cut, 3) == whole and kept.stat().st_mtime_ns == written
    kept.write_bytes(kept.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"policy-2\.safetensors is damaged.*delete it"):
        weights_after(cut, 3)
    kept.unlink()
    assert weights_after(cut, 3) == whole
    assert kept.read_bytes() == (tmp_path / "whole/data" / kept.name).read_bytes()


@pytest.mark.parametrize("keywords", [{"image_size": 32}, {"connector": {"shape": "random", "depth": 0.005}}])
def test_the_wide_method_refuses_keywords_that_it_would_ignore(tmp_path, keywords):
    with pytest.raises(InputError, match=r"(image_size|depth) would have no effect"):
        run(tmp_path, TINY, **WIDE | keywords)
    assert not any(tmp_path.iterdir())


def test_the_wrappers_give_the_offset_from_any_side():
    env = ImageFeatures(gym.make(ID, randomize="wide", connector="power", split="validation"))
    features, infos = zip(*(env.reset(seed=seed) for seed in range(30)), strict=True)
    offsets = np.array([info["offset"] for info in infos]) / 0.0025
    assert min(np.corrcoef(np.array(features)[:, axis], offsets[:, axis])[0, 1] for axis in range(2)) > 0.6


def test_fine_tuning_teaches_the_encoder_a_camera_that_misleads_it(tmp_path, monkeypatch):
    capture = "twincell.envs.connector.simulation.SimConnectorScene.capture"
    monkeypatch.setattr(capture, lambda scene: cv2.flip(scene.robot.camera.capture().color, 0))
    run(tmp_path, {"episodes": 2}, method="fine-tune", randomize=False)

    def error(source):
        env = ImageFeatures(gym.make(ID, randomize=False, split="validation"), source)
        return np.mean([np.abs(2.5 * x - 1000 * info["offset"]) for x, info in (env.reset(seed=s) for s in range(10))])

    assert error(tmp_path) < error(None) / 2


def test_fine_tuning_in_a_randomised_simulation_learns_from_more_scenes_than_its_episodes(tmp_path, monkeypatch):
    batches = []
    monkeypatch.setattr("twincell.agents.connector.wide.adaptation._STEPS", 1)
    monkeypatch.setattr("twincell.agents.connector.wide.adaptation._jittered", lambda x: batches.append(x) or x)
    run(tmp_path, {"episodes": 1}, method="fine-tune")
    # A scene's colours hardly change within its episode.
    assert len((batches[0].float().mean((1, 2)) / 10).round().unique(dim=0)) > 12


def test_a_policy_adapted_to_an_uncalibrated_camera_ignores_a_later_calibration(tmp_path, monkeypatch):
    monkeypatch.setattr("twincell.agents.connector.wide.adaptation._STEPS", 1)
    monkeypatch.setattr(SimulatedCell, "trains_as_a_robot", True)
    run(tmp_path, {"episodes": 1}, method="fine-tune", cell=SimulatedCell())
    env = gym.make(ID)
    observation, policies = env.reset(seed=0)[0], [load_policy(env, tmp_path), load_policy(env)]
    before = [policy.predict(observation)[0].tolist() for policy in policies]
    env.unwrapped.scene.projection = env.unwrapped.projection * (-1, -1, 1)
    after = [policy.predict(observation)[0].tolist() for policy in policies]
    assert after[0] == before[0] and after[1] != before[1]


def test_a_run_that_began_with_the_default_method_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr("twincell.agents.connector.training.has_converged", lambda env, policy: False)
    tiny = {"images": 4, "assemblies": 1, "image_steps": 1, "series_steps": 1, "updates": 1, "batch": 4}
    run(tmp_path, tiny | {"episodes": 1}, randomize="wide")
    run(tmp_path, {"episodes": 2}, randomize="wide")
    assert read_config(tmp_path)["method"] == "default" and len(read_table(tmp_path, "metrics")) == 2
    with pytest.raises(InputError, match="cannot teach it wide scenes"):
        run(tmp_path / "tuned", {"fine_tune": str(tmp_path)}, randomize="wide")


def test_a_policy_that_knows_one_camera_is_refused_in_wide_scenes():
    with pytest.raises(InputError, match="usual scene alone"):
        load_policy(gym.make(ID, yaw=True, **WIDE))
