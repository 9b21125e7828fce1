"""Collectors go through `env.step`, and trainers learn from recordings."""

import gc
import weakref

import gymnasium as gym
import minari
import numpy as np
import pytest

from twincell.agents import collect, shards, train
from twincell.agents.connector.sac import Learner
from twincell.agents.dataset import read_episodes
from twincell.agents.fruit import trials as fruit_trials
from twincell.agents.run import read_table
from twincell.agents.tasks import evaluate
from twincell.agents.tools import trials as tool_trials
from twincell.envs import InputError
from twincell.envs.recording import RecordEpisodes


def test_a_recording_of_tool_trials_trains_as_the_trials_do(tmp_path):
    with RecordEpisodes(gym.make("ToolSweep-v0"), tmp_path / "demos") as env:
        trials = tool_trials.collect_trials(env, 6, np.random.default_rng(0), None)
        assert trials["held"].any()
    train("ToolSweep-v0", tmp_path / "run", settings={"data": tmp_path / "demos", "epochs": 1}, progress=False)
    fitted = shards.read([tmp_path / "run/round-01"])
    for key, values in trials.items():
        np.testing.assert_allclose(fitted[key], values, atol=1e-6)
    with pytest.raises(InputError, match="episodes of ToolSweep-v0, not of ToolHammer-v0"):
        train("ToolHammer-v0", tmp_path / "other", settings={"data": tmp_path / "demos"}, progress=False)


def test_a_wrapper_sees_every_fruit_attempt_and_its_recording_gives_the_same_labels(tmp_path):
    with RecordEpisodes(gym.make("FruitGrasp-v0", image_size=240), tmp_path / "demos") as env:
        labels = fruit_trials.collect_trials(env, 12, np.random.default_rng(0), None)
    rewards = np.concatenate([episode.rewards for episode in minari.MinariDataset(tmp_path / "demos/data")])
    assert len(labels["angle"]) < len(rewards) == 12 and rewards.sum() == np.nansum(labels["outcomes"]) > 0

    settings = {"data": tmp_path / "demos", "epochs": 1, "centring_epochs": 0}
    train("FruitGrasp-v0", tmp_path / "run", settings=settings, progress=False, image_size=240)
    fitted = shards.read([tmp_path / "run/round-01"])
    assert fitted["outcomes"][:, 0].tolist() == rewards.tolist()
    # A label holds up to three attempts, and the recording gives one for each.
    ours = np.repeat(labels["patch"], np.nansum(labels["outcomes"], axis=1).astype(int), axis=0)
    theirs = fitted["patch"][rewards > 0]
    assert np.abs(ours[..., 3].astype(int) - theirs[..., 3]).mean() < 2


def test_a_collection_that_is_planned_in_parts_is_the_same(tmp_path, monkeypatch):
    def files(name):
        collect("Pendulum-v1", tmp_path / name, trials=250, workers=1, progress=False, max_episode_steps=2)
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("shard-*")}

    whole = files("whole")
    monkeypatch.setattr(shards, "_TURNS", 2)
    assert files("parts") == whole and len(whole) == 3


def test_a_collection_frees_each_shards_scene(tmp_path, monkeypatch):
    scenes, alive = weakref.WeakSet(), []

    def count(env, *_):
        env.reset(seed=0)
        scenes.add(env.unwrapped.scene)
        alive.append(len(scenes))
        return {"held": np.zeros(1)}

    monkeypatch.setattr(tool_trials, "collect_trials", count)
    gc.disable()
    try:
        collect("ToolSweep-v0", tmp_path, trials=3 * shards.TRIALS, workers=1, progress=False)
    finally:
        gc.enable()
    assert alive == [1, 1, 1]


@pytest.mark.parametrize("source", ["record", "collect"])
def test_the_connector_trainer_learns_from_given_episodes(source, tmp_path, monkeypatch):
    env_id, data, remembered = "ConnectorSearch-v0", tmp_path / "data", []
    if source == "record":
        list(evaluate(env_id, "random", episodes=2, record=data))
    else:
        collect(env_id, data, trials=2, workers=1, progress=False)
    remember = Learner.remember
    monkeypatch.setattr(
        Learner, "remember", lambda self, episode: remember(self, episode) or remembered.append(episode)
    )
    monkeypatch.setattr("twincell.agents.connector.training.has_converged", lambda env, policy: False)
    settings = {"data": data, "image_steps": 2, "series_steps": 2, "episodes": 1, "updates": 2}
    train(env_id, tmp_path / "run", settings=settings, progress=False)
    assert len(remembered) == 3 and not (tmp_path / "run/data").exists() and read_table(tmp_path / "run", "image")

    with pytest.raises(InputError, match="keywords that they were made with"):
        list(read_episodes(data, gym.make(env_id, yaw=True)))
    if source == "record":
        list(evaluate(env_id, "random", episodes=1, seed=2, record=data))
        with pytest.raises(InputError, match=r"the data in .* has changed"):
            train(env_id, tmp_path / "run", settings=settings, progress=False)
