"""The soak suite: random and extreme actions in every task, which must give no NaN, stray observation or leak."""

import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import Field

from twincell.agents.rollout import Act, Predictor, Step, rollout
from twincell.agents.tasks import load_policy
from twincell.benchmarks.profile import profiles
from twincell.benchmarks.report.page import Report, Table, Target
from twincell.benchmarks.report.words import counted, introduce
from twincell.benchmarks.speed.probes import Env, apart
from twincell.benchmarks.suite import Results, Suite
from twincell.benchmarks.work import Plan
from twincell.envs import InputError, checks
from twincell.envs.registration import CONTINUOUS, STATE, TASKS

_MODES: dict[str, dict[str, Any]] = {
    "wide": {"randomize": "wide"},
    "continuous": {"control": CONTINUOUS},
    "continuous from state": {"control": CONTINUOUS, "observation": STATE, "reward": "dense"},
}
_BATCH, _BATCH_STEPS = 8, 60  # envs; and the steps that count as one episode of theirs
_MOST_GROWTH = 10.0  # MB
_GUIDED = (0.0, 0.5, 0.9)  # the share of an episode's steps that the policy takes, without which few grasps would hold


class Case(NamedTuple):
    """An env to soak, alone or as a batch."""

    env_id: str
    keywords: Mapping[str, Any]
    is_batch: bool = False


def _cases() -> Iterator[tuple[str, Case]]:
    """Each task's own, and the first of those in every mode."""
    for env_id, profile in profiles().items():
        yield from ((name, Case(env_id, keywords)) for name, keywords in profile.cases.items())
        name, keywords = next(iter(profile.cases.items()))
        yield from ((f"{name}, {mode}", Case(env_id, {**keywords, **more})) for mode, more in _MODES.items())
        if TASKS[env_id].vector_env:
            yield f"{name}, batched", Case(env_id, keywords, is_batch=True)


_CASES = dict(_cases())


class _Batch(gym.Env[Any, Any]):
    """A vector env as one env, whose episode is some steps of all of them, through their own resets."""

    def __init__(self, envs: gym.vector.VectorEnv[Any, Any, Any]) -> None:
        self._envs, self.observation_space, self.action_space = envs, envs.observation_space, envs.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._steps = 0
        return self._envs.reset(seed=seed and seed * _BATCH)

    def step(self, action: Any) -> Any:
        observations, rewards, _, _, infos = self._envs.step(action)
        self._steps += 1
        return observations, rewards.sum(), False, self._steps == _BATCH_STEPS, infos

    def close(self) -> None:
        self._envs.close()


class Soak(Suite):
    """It needs the `dev` extra, and passes if no case has a problem."""

    title = "Soak test: extreme actions, and memory over time"
    alone = True

    minutes: float = Field(30, ge=0, le=10_000)  # shared among the cases
    case: str | None = None  # the name of one to run alone

    def plan(self) -> Plan:
        checks.choice("the case", self.case, [None, *_CASES])
        if not find_spec("psutil"):
            raise InputError('psutil is not installed; run `pip install ".[dev]"` in the twincell folder')
        names = [self.case] if self.case else list(_CASES)
        work = {name: partial(soak_case, name, self.minutes * 60 / len(names)) for name in names}
        # In a new process, since memory that one case has freed would hide the next one's leak.
        return {"cases": {name: partial(lambda item: apart(item)[0], item) for name, item in work.items()}}

    def targets(self, results: Results) -> list[Target]:
        count = sum(len(case["problems"]) for case in results["cases"].values())
        return [Target("No problem in any case", counted(count, "problem"), not count)]

    def opening(self, results: Results) -> str:
        return (
            f"For about {self.minutes:g} min in all, {counted(len(results['cases']), 'configuration')} of the envs "
            "took random, extreme and constant actions, mixed with a trained policy's. A problem is an exception, a "
            "value that is not finite, an observation outside its space, or memory that grows by over "
            f"{_MOST_GROWTH:g} MB."
        )

    def report(self, results: Results) -> Report:
        rows = {
            name: {
                "Episodes": f"{case['episodes']:,}",
                "Steps": f"{case['steps']:,}",
                "Memory (MB)": f"{case['memory']:.0f}",
                "Growth (MB)": f"{case['growth']:+.1f}",
                "Problems": "; ".join(f"{text} (seed {seed})" for text, seed in case["problems"].items()) or "None",
            }
            for name, case in results["cases"].items()
        }
        caption = "Memory is the least held in the last fifth of the episodes, and growth is since the second fifth."
        tasks = {_CASES[name].env_id: [None] for name in results["cases"]}
        return {"Results": [Table("Case", rows, caption)], **introduce(tasks)}


def soak_env(env: Env, policy: Act, seeds: Iterable[int]) -> dict[str, Any]:
    """Runs an episode for each seed.

    Returns:
        How many `episodes` and `steps`; the least `memory` that the process held in the last fifth of the episodes, and
        its `growth` since the second fifth (MB); and each kind of its `problems`, with the first seed that shows it.
    """
    import psutil  # here, so that the suite can name the extra that brings it

    process, memory, steps, problems = psutil.Process(), [], 0, dict[str, int]()
    for seed in seeds:
        try:
            for step in rollout(env, _reckless(policy, env.action_space.shape or (), seed), seed):
                steps += step.action is not None
                for problem in _problems(env, step):
                    problems.setdefault(problem, seed)
        except Exception as error:  # no action may raise, whatever its size
            problems.setdefault(f"{type(error).__name__}: {error}", seed)
        memory.append(process.memory_info().rss / 1e6)
    # Caches fill during the first fifth. A leak lifts the least that is held, which an episode's own needs do not.
    fifth = max(1, len(memory) // 5)
    early, late = min(memory[fifth : 2 * fifth] or memory), min(memory[-fifth:])
    if late - early > _MOST_GROWTH:
        problems[f"memory grew by {late - early:.0f} MB"] = seed
    return {"episodes": len(memory), "steps": steps, "memory": late, "growth": late - early, "problems": problems}


def _reckless(policy: Act, shape: tuple[int, ...], seed: int) -> Act:
    rng = np.random.default_rng(seed)
    push = rng.choice([-1.0, 0.0, 1.0], shape)
    styles: list[Callable[[], np.ndarray]] = [
        lambda: rng.uniform(-1, 1, shape),
        lambda: rng.choice([-1.0, 1.0], shape),
        lambda: rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape),
        lambda: push,
    ]
    style, guided = styles[seed % len(styles)], _GUIDED[seed % len(_GUIDED)]
    # A nudge turns a good grasp into a marginal one, where contact is hardest to solve.
    return lambda step: policy(step) + rng.normal(0, 0.02, shape) if rng.random() < guided else style()


def _problems(env: Env, step: Step) -> Iterator[str]:
    space: Any = env.observation_space
    is_dict = isinstance(space, gym.spaces.Dict)
    spaces, observation = (space, step.observation) if is_dict else ({STATE: space}, {STATE: step.observation})
    for key, value in [*observation.items(), *step.info.items(), ("reward", step.reward)]:
        if np.asarray(value).dtype.kind == "f" and not np.isfinite(value).all():
            yield f"{key} is not finite"
    yield from (f"{key} left its space" for key, space in spaces.items() if observation[key] not in space)


@cache
def _policy(name: str) -> Predictor:
    return load_policy(gym.make(_CASES[name].env_id, **_CASES[name].keywords))


def _predict(name: str, observation: Any) -> Any:
    return _policy(name).predict(observation)[0]


def soak_case(name: str, seconds: float) -> dict[str, Any]:
    """`soak_env` on a case, for about this long by the clock."""
    env_id, keywords, is_batch = _CASES[name]
    env = _Batch(gym.make_vec(env_id, _BATCH, **keywords)) if is_batch else gym.make(env_id, **keywords)
    # The policy has a process of its own, so that torch's caches do not count as the env's memory. An expert cannot.
    expert = load_policy(env, "expert") if keywords.get("control") == CONTINUOUS else None
    with closing(env), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as helper:

        def choose(step: Step) -> Any:
            if expert:
                return expert.predict(step.observation)[0]
            return helper.submit(_predict, name, step.observation).result()

        # Numba's compiler would count as growth.
        soak_env(env, choose, range(3))
        end = time.monotonic() + seconds
        return soak_env(env, choose, itertools.takewhile(lambda n: not n or time.monotonic() < end, itertools.count()))
