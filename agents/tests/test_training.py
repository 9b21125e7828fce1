"""Training runs: that they learn, resume and keep to their folder."""

import json

import gymnasium as gym
import pytest
from stable_baselines3 import PPO

from twincell.agents import AssemblyExtractor, train
from twincell.agents.connector.sac import Learner
from twincell.agents.evaluation import summarize
from twincell.agents.run import open_run, read_table
from twincell.agents.tasks import evaluate
from twincell.encoders import AssemblyFeatures, storage
from twincell.envs import InputError

ID = "ConnectorSearch-v0"
TINY = {"images": 20, "assemblies": 2, "image_steps": 3, "series_steps": 3, "episodes": 3, "updates": 3, "batch": 8}


def tiny(out, method="default", **changes):
    train(ID, out, method=method, settings=TINY | changes, workers=1, progress=False)


@pytest.fixture
def unvalidated(monkeypatch):
    """An untrained policy takes longer to validate than to train."""
    monkeypatch.setattr("twincell.agents.connector.training.has_converged", lambda env, policy: False)


def test_sac_learns_the_task_from_a_few_episodes(tmp_path, monkeypatch):
    shipped = AssemblyFeatures(gym.make(ID)).encoder
    monkeypatch.setattr("twincell.agents.connector.training.pretrain", lambda *_: shipped)
    train(ID, tmp_path, settings={"episodes": 15, "after_convergence": 1}, progress=False)

    assert [row["converged"] for row in read_table(tmp_path, "metrics")][-3:] in ([0, 1, 1], [1, 1])
    assert summarize(list(evaluate(ID, tmp_path, episodes=20, seed=1000, split="validation")))["successes"] >= 16


@pytest.mark.parametrize("method", ["default", "afe", "end-to-end"])
def test_an_interrupted_run_ends_with_the_same_weights(method, tmp_path, monkeypatch, unvalidated):
    tiny(tmp_path / "whole", method)
    update = Learner.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Learner, "update", lambda self, episode, seed: update(self, episode, seed) if episode < 3 else 1 / 0
        )
        tiny(tmp_path / "cut", method)
    assert len(read_table(tmp_path / "cut", "metrics")) == 2
    # The third episode was played before the interruption, so it is not played again.
    monkeypatch.delattr(Learner, "explore")
    tiny(tmp_path / "cut", method)
    assert (tmp_path / "cut/policy.safetensors").read_bytes() == (tmp_path / "whole/policy.safetensors").read_bytes()


@pytest.mark.parametrize(("method", "learns"), [("default", False), ("end-to-end", True)])
def test_only_end_to_end_trains_its_encoders_with_sac(method, learns, tmp_path, unvalidated):
    weights = []
    for episodes in (1, 2):
        tiny(tmp_path / str(episodes), method, episodes=episodes)
        weights.append(storage.load(tmp_path / f"{episodes}/policy.safetensors", f"{ID} policy").arrays)
    for name in ("encoder.image.convolutions.0.weight", "encoder.series.recurrent.weight_ih_l0"):
        assert (weights[0][name] != weights[1][name]).any() == learns


def test_a_runs_encoders_serve_the_wrapper_and_another_run(tmp_path, unvalidated):
    tiny(tmp_path / "a", episodes=1)
    assert AssemblyFeatures(gym.make(ID), tmp_path / "a").observation_space.shape == (6,)
    tiny(tmp_path / "b", episodes=1, encoders=str(tmp_path / "a"), series_latents=0)
    assert (tmp_path / "b/image.safetensors").read_bytes() == (tmp_path / "a/image.safetensors").read_bytes()
    assert not (tmp_path / "b/data").exists()
    with pytest.raises(InputError, match="have offset_loss = True"):
        tiny(tmp_path / "c", "afe", encoders=str(tmp_path / "a"))
    with pytest.raises(InputError, match="nowhere is not a run folder"):
        tiny(tmp_path / "d", encoders="nowhere")
    (tmp_path / "a").rename(tmp_path / "moved")
    tiny(tmp_path / "b", episodes=2, encoders=str(tmp_path / "a"), series_latents=0)
    assert len(read_table(tmp_path / "b", "metrics")) == 2


def test_the_same_command_mends_a_damaged_policy(tmp_path, unvalidated):
    tiny(tmp_path, episodes=1)
    whole = (tmp_path / "policy.safetensors").read_bytes()
    (tmp_path / "policy.safetensors").write_bytes(whole[:100])
    tiny(tmp_path, episodes=1)
    assert (tmp_path / "policy.safetensors").read_bytes() == whole


def test_the_extractor_sees_the_raw_image_under_stock_settings():
    env = gym.make(ID)
    observation = env.reset(seed=0)[0]
    policy = PPO("MultiInputPolicy", env, policy_kwargs={"features_extractor_class": AssemblyExtractor}).policy
    features = policy.extract_features(policy.obs_to_tensor(observation)[0])[0].detach().numpy()
    assert features == pytest.approx(policy.features_extractor.encoder.encode(observation), abs=1e-5)


def test_a_folder_holds_one_run_and_one_process(tmp_path):
    with open_run(tmp_path / "run", {"seed": 0}), pytest.raises(InputError, match="another process"):
        open_run(tmp_path / "run", {"seed": 0}).__enter__()
    with pytest.raises(InputError, match="seed = 0, not 1"):
        open_run(tmp_path / "run", {"seed": 1}).__enter__()
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="something other than a run"):
        tiny(tmp_path)
    for content, message in [(json.dumps({"format": 2, "config": {}}), "upgrade"), ("[", "damaged"), ("[]", "damaged")]:
        (tmp_path / "run/run.json").write_text(content)
        with pytest.raises(InputError, match=message):
            tiny(tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"episode": 3}, "not 'episode'"),
        ({"episodes": "many"}, "episodes = 'many'"),
        ({"gamma": float("nan")}, "gamma = nan"),
        ({"images": 10**7}, "images = 10000000"),
        ({"episodes": 10**9}, "episodes = 1000000000"),
        ({"image_latents": 0, "series_latents": 0}, "cannot both be 0"),
        ({"offset_loss": False}, "mirror needs offset_loss"),
        ({"learning_rate": 1e6}, "learning_rate = 1000000"),
        ({"width": 10**6}, "width = 1000000"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(ID, tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()
