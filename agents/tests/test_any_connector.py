"""Policies on other connectors and with yaw, training across connectors, and fine-tuning."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from twincell.agents import load_policy, train
from twincell.agents.connector.actor import Actor
from twincell.agents.connector.collection import offset_labels
from twincell.agents.run import read_table
from twincell.agents.shipped import shipped_file
from twincell.agents.tasks import evaluate
from twincell.encoders import AssemblyFeatures, storage
from twincell.envs import InputError
from twincell.envs.connector.spec import CATALOGUE, DEPTHS

ID = "ConnectorSearch-v0"
TINY = {"images": 20, "assemblies": 2, "image_steps": 3, "series_steps": 3, "episodes": 1, "updates": 2, "batch": 8}


@pytest.fixture(autouse=True)
def unvalidated(monkeypatch):
    monkeypatch.setattr("twincell.agents.connector.training.has_converged", lambda env, policy: False)


def run(out, method, settings, **keywords):
    train(ID, out, method=method, settings=settings, workers=1, progress=False, **keywords)


def solved(source, episodes, **keywords):
    return sum(each.success for each in evaluate(ID, source, episodes=episodes, split="validation", **keywords))


@pytest.mark.parametrize("yaw", [False, True])
def test_the_shipped_policies_seat_connectors_that_they_never_saw(yaw):
    assert solved(None, 15, connector={"shape": "random", "clearance": 0.0003}, yaw=yaw) >= 13


@pytest.mark.parametrize("depth", DEPTHS)
def test_the_shallowest_and_the_deepest_plug_are_seated(depth):
    played = evaluate(ID, episodes=12, split="validation", connector=replace(CATALOGUE["power"], depth=depth))
    assert all(episode.success for episode in played)


def test_the_policy_for_yaw_circles_for_a_while_when_it_is_stuck():
    env = gym.make(ID, connector="barrel", yaw=True)
    policy, observation = load_policy(env), env.reset(seed=0, options={"offset": (0.0005, 0.0, 0.0)})[0]
    actions, state = [], None
    for _ in range(30):
        action, state = policy.predict(observation, state)
        actions.append(tuple(action))
    assert len({*actions[:20], *actions[26:]}) == 1 and len(set(actions)) == 7
    assert policy.predict(observation, (np.array([21]),), np.array([True]))[0].tolist() == list(actions[0])


def test_the_general_method_needs_random_connectors(tmp_path):
    with pytest.raises(InputError, match="--connector random"):
        run(tmp_path, "general", TINY)


def test_the_spiral_finds_a_round_hole_and_a_turned_one():
    assert solved("spiral", 4, connector="barrel") == 4
    # Its twists and its lanes meet at the right place only by chance, which is about nine times in ten.
    assert solved("spiral", 4, connector="usb-a", yaw=True) >= 3


@pytest.mark.parametrize("yaw", [False, True])
def test_the_default_features_give_another_connectors_offset(yaw):
    env = AssemblyFeatures(gym.make(ID, connector="d-sub", yaw=yaw, split="validation"))
    features, infos = zip(*(env.reset(seed=seed) for seed in range(20)), strict=True)
    labels = offset_labels(np.array([info["offset"] for info in infos]))
    assert env.observation_space.shape == (6 + yaw,)
    assert (np.abs(np.array(features)[:, : 2 + yaw] - labels).mean(0) < 0.3 * labels.std(0)).all()


def test_a_run_across_connectors_with_yaw_lends_its_encoders_but_not_its_policy(tmp_path):
    run(tmp_path / "yaw", "general", TINY, connector="random", yaw=True)
    turning, plain = gym.make(ID, yaw=True), gym.make(ID)
    assert load_policy(turning, tmp_path / "yaw").predict(turning.reset(seed=0)[0])[0] in turning.action_space
    run(tmp_path / "plain", "general", TINY | {"encoders": str(tmp_path / "yaw")}, connector="random")
    assert load_policy(plain, tmp_path / "plain").predict(plain.reset(seed=0)[0])[0] in plain.action_space
    for env, source, message in [(plain, "yaw", "add --yaw"), (turning, "plain", "leave out --yaw")]:
        with pytest.raises(InputError, match=message):
            load_policy(env, tmp_path / source)


def test_a_run_from_before_a_setting_existed_resumes(tmp_path):
    run(tmp_path / "run", "default", TINY)
    stored = json.loads((path := tmp_path / "run/run.json").read_text())
    for name in ("image_width", "validate_every", "circle_every", "fine_tune"):
        del stored["config"][name]
    path.write_text(json.dumps(stored))
    arrays, description = storage.load(policy := tmp_path / "run/policy.safetensors", f"{ID} policy")
    del description["image_width"], description["circle_every"]
    storage.save(policy, f"{ID} policy", arrays, description)
    load_policy(gym.make(ID), policy)
    run(tmp_path / "run", "default", TINY | {"episodes": 2})
    assert len(read_table(tmp_path / "run", "metrics")) == 2

    with pytest.raises(InputError, match="does not see yaw"):
        run(tmp_path / "yaw", "default", TINY | {"encoders": str(tmp_path / "run")}, yaw=True)


def test_fine_tuning_a_policy_without_memory_removes_an_error_in_where_the_hole_is_seen_and_resumes(tmp_path):
    actor = Actor.load(shipped_file(f"{ID}-yaw"))
    with torch.no_grad():
        actor.encoder.image.output.bias[:2] += torch.tensor([0.8, -0.6])  # 2.5 mm
    (tmp_path / "wrong").mkdir()
    actor.save(tmp_path / "wrong/policy.safetensors")
    config = {"offset_loss": True, "keywords": {"connector": "random"}}
    (tmp_path / "wrong/run.json").write_text(json.dumps({"format": 1, "config": config}))
    for name, lengths in {"whole": [6], "cut": [2, 6]}.items():
        for episodes in lengths:
            run(
                tmp_path / name,
                "fine-tune",
                {"fine_tune": str(tmp_path / "wrong"), "episodes": episodes},
                connector="usb-a",
                yaw=True,
            )

    assert (tmp_path / "cut/policy.safetensors").read_bytes() == (tmp_path / "whole/policy.safetensors").read_bytes()
    assert solved(tmp_path / "wrong", 6, connector="usb-a", yaw=True) <= 3
    assert solved(tmp_path / "whole", 6, connector="usb-a", yaw=True) == 6
