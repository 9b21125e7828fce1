"""The shipped connector policy, its baselines, and evaluation."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import binomtest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from twincell.agents import load_policy
from twincell.agents.connector.sac import mirror
from twincell.agents.evaluation import Episode, rate, summarize
from twincell.agents.tasks import evaluate
from twincell.envs import InputError

ID = "ConnectorSearch-v0"


@pytest.fixture
def env():
    with gym.make(ID) as env:
        yield env


def test_the_shipped_policy_is_quick_the_spiral_slow_and_chance_poor():
    shipped, spiral, random = (
        summarize(list(evaluate(ID, source, episodes=30, split="validation"))) for source in (None, "spiral", "random")
    )
    assert shipped["successes"] == spiral["successes"] == 30 and random["success_rate"] < 0.4
    assert shipped["mean_steps"] < spiral["mean_steps"] / 5
    assert random["failures"].keys() == {"timeout"}


@pytest.mark.parametrize("size", [(0.02265, 0.01565), (0.008, 0.02)])
def test_the_spiral_passes_over_every_place_that_the_hole_may_be(size):
    env = gym.make(ID, connector={"width": size[0], "height": size[1]})
    policy, state, path = load_policy(env, "spiral"), None, [np.zeros(2)]
    for _ in range(policy.max_steps):
        action, state = policy.predict(env.observation_space.sample(), state)
        assert action in env.action_space
        path.extend(path[-1] + np.outer([0.25, 0.5, 0.75, 1], action))
    holes = np.random.default_rng(0).uniform(-1, 1, (500, 2)) * np.array(size) * 200
    assert np.abs(holes[:, None] - np.array(path)).max(2).min(1).max() < 0.34


@pytest.mark.parametrize("source", [None, "spiral"])
def test_a_batch_gives_what_each_observation_does(env, source):
    policy = load_policy(env, source)
    observations = [env.reset(seed=seed)[0] for seed in range(3)]
    actions, _ = policy.predict({key: np.stack([each[key] for each in observations]) for key in observations[0]})
    assert actions.dtype == np.float32
    assert actions == pytest.approx(np.array([policy.predict(each)[0] for each in observations]), abs=1e-4)


def test_stable_baselines_can_evaluate_it(env):
    vector = make_vec_env(ID, 2, seed=0)
    _, lengths = evaluate_policy(load_policy(env), vector, 6, return_episode_rewards=True)
    vector.close()
    assert np.median(lengths) < 10


def test_sampled_actions_vary(env):
    policy, observation = load_policy(env), env.reset(seed=0, options={"offset": [0.0005, 0.0005]})[0]
    first, second = (policy.predict(observation, deterministic=False)[0] for _ in range(2))
    assert (first != second).all() and first in env.action_space


@pytest.mark.parametrize("signs", [(1, -1), (-1, 1), (-1, -1)])
def test_a_mirrored_wrench_is_that_of_the_mirrored_contact(signs):
    def wrench(place, force):
        return np.hstack([force, np.cross(place, force)])

    (place, force), flip = np.random.default_rng(0).normal(size=(2, 5, 3)), [*signs, 1]
    assert mirror(wrench(place, force), np.array(signs)) == pytest.approx(wrench(place * flip, force * flip))


def test_the_interval_is_wilsons():
    won, lost = Episode(4, 1.0, {}, {"is_success": True}), Episode(50, 0.0, {}, {"is_success": False, "failure": "x"})
    summary = summarize([won] * 81 + [lost] * 182)
    # Newcombe (1998), table II.
    assert summary["ci95"] == pytest.approx([0.2553, 0.3662], abs=1e-4) and summary["failures"] == {"x": 182}
    for successes, count in [(0, 1), (1, 1), (0, 20), (7, 20), (300, 300), (999_999, 10**6)]:
        theirs = binomtest(successes, count).proportion_ci(method="wilson")
        assert rate(successes, count)["ci95"] == pytest.approx(list(theirs), abs=1e-12)


def test_mistakes_are_named(env, tmp_path):
    observation = env.reset(seed=0)[0]
    for make, message in [
        (lambda: load_policy(env, "sprial"), "baselines: random, spiral"),
        (lambda: load_policy(env, tmp_path), "there is no ConnectorSearch-v0 policy file"),
        (lambda: load_policy(gym.make("CartPole-v1")), "CartPole-v1 has no shipped policy"),
        (lambda: load_policy(gym.make_vec(env.spec.id)), "not a vector env"),
        (lambda: load_policy(env).predict(np.zeros(6)), "raw observation"),
        (lambda: load_policy(env).predict({**observation, "image": np.zeros((3, 64, 64))}), "image must have shape"),
        (lambda: load_policy(env).predict({**observation, "image": observation["image"] / 255}), "image must be uint8"),
        (
            lambda: load_policy(env).predict({**observation, "wrench": np.full((12, 6), np.nan)}),
            "wrench must be finite",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            make()
