"""PPO and SAC on any env: that they learn, resume, and leave a policy that acts as the model does."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from twincell.agents import load_policy, train
from twincell.agents.evaluation import play
from twincell.agents.methods import sac
from twincell.agents.methods.inputs import to_inputs
from twincell.agents.methods.learning import Learner
from twincell.agents.run import read_table
from twincell.agents.tasks import evaluate
from twincell.encoders import storage
from twincell.envs import ENV_IDS, InputError

TINY = {"ppo": {"n_steps": 8, "n_epochs": 1}, "sac": {"learning_starts": 2, "batch_size": 4}}


class Aim(gym.Env):
    """One step, which succeeds if the action is within 0.25 of the observation. Chance does so one time in four."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-0.75, 0.75, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        error = float(abs(action - self.goal)[0])
        return self.goal.copy(), -error, True, False, {"is_success": error < 0.25}


@pytest.fixture(scope="module", autouse=True)
def registered():
    gym.register("Aim-v0", Aim)
    yield
    del gym.registry["Aim-v0"]


@pytest.mark.parametrize(
    ("method", "settings"),
    [("ppo", {"steps": 4096, "n_steps": 128}), ("sac", {"steps": 250, "batch_size": 64})],
)
def test_it_learns(method, settings, tmp_path):
    train("Aim-v0", tmp_path, method=method, settings={"learning_rate": 3e-3, **settings}, progress=False)
    learnt, chance = (sum(e.success for e in evaluate("Aim-v0", source)) for source in (tmp_path, "random"))
    assert learnt >= 90 and chance < 40


@pytest.mark.parametrize(("method", "more"), [("ppo", {}), ("sac", {}), ("sac", {"buffer_size": 11})])
def test_an_interrupted_run_ends_with_the_same_weights(method, more, tmp_path, monkeypatch):
    def run(name):
        settings = {"steps": 64, "save_every": 16, **TINY[method], **more}
        train("Pendulum-v1", tmp_path / name, method=method, settings=settings, progress=False, max_episode_steps=5)
        return (tmp_path / name / "policy.safetensors").read_bytes()

    whole, take = run("whole"), Learner._take
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "_take", lambda self, n: take(self, n) if self.model.num_timesteps < 48 else 1 / 0)
        run("cut")
    assert [row["total_steps"] for row in read_table(tmp_path / "cut", "metrics")] == [16, 32, 48]
    assert run("cut") == whole
    assert len(list(tmp_path.glob("cut/replay/*"))) == (0 if method == "ppo" else 2 if more else 4)


@pytest.mark.parametrize("method", TINY)
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_it_runs_on_every_task(env_id, method, tmp_path):
    train(env_id, tmp_path, method=method, settings={"steps": 4, **TINY[method]}, progress=False, image_size=48)
    with gym.make(env_id, image_size=48) as env:
        policy, singles = load_policy(env, tmp_path), [env.reset(seed=seed)[0] for seed in range(2)]
        actions = [policy.predict(each, deterministic=True)[0] for each in singles]
        batch = {key: np.stack([each[key] for each in singles]) for key in singles[0]}
        assert all(action in env.action_space for action in actions)
        assert policy.predict(batch, deterministic=True)[0] == pytest.approx(np.array(actions), abs=1e-4)


def test_images_are_kept_small_and_so_is_the_replay_buffer(tmp_path, monkeypatch):
    space = gym.make("FruitGrasp-v0").observation_space
    depth = np.full((480, 640), 0.8, np.float32)
    depth[:240, :160] = 0.75
    (planes,) = to_inputs(space, {"image": np.full((480, 640, 3), 51, np.uint8), "depth": depth}).values()
    assert planes.nbytes == 4 * 64 * 64 * 2 and planes[:3] == pytest.approx(0.2, abs=1e-3)
    assert np.argwhere(planes[3] < -1).max(axis=0).tolist() == [31, 15]

    monkeypatch.setattr(sac, "_MOST_MEMORY", 5 * 2 * 3 * 4)
    train("Pendulum-v1", tmp_path, settings={"steps": 9}, progress=False)
    assert len(storage.load(next(tmp_path.glob("replay/*")), "shard").arrays["rewards"]) == 5


def test_a_run_grows_longer_and_its_policy_keeps_to_its_env(tmp_path):
    for steps in (8, 16):
        train("ToolSweep-v0", tmp_path / "run", method="ppo", settings={"steps": steps, **TINY["ppo"]}, progress=False)
    assert [row["total_steps"] for row in read_table(tmp_path / "run", "metrics")] == [8, 16]
    moved = shutil.copy(tmp_path / "run/policy.safetensors", tmp_path)
    with pytest.raises(InputError, match="trained for ToolSweep-v0"):
        load_policy(gym.make("ToolHammer-v0"), moved)
    load_policy(gym.make("ToolHammer-v0"), moved, transfer=True)
    with pytest.raises(InputError, match="same keywords and wrappers"):
        load_policy(gym.make("Pendulum-v1"), moved, transfer=True)


def test_a_stock_model_and_a_baseline_run_on_a_wrapped_env():
    env = gym.wrappers.FlattenObservation(gym.make("ConnectorSearch-v0", image_size=16, max_episode_steps=3))
    env = gym.wrappers.TransformReward(env, lambda _: 2.0)
    for policy in (PPO("MlpPolicy", env, n_steps=64), load_policy(env, "random"), load_policy(env, "spiral")):
        assert [episode.reward for episode in play(env, policy, [0])] == [6.0]
