"""The tools suite: the shipped TOG-Nets beside their baselines, and checks on the tasks themselves."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from twincell.agents import load_policy
from twincell.agents.evaluation import play, summarize
from twincell.agents.shipped import shipped_file
from twincell.agents.tasks import evaluate
from twincell.agents.tools.network import TogNet
from twincell.agents.tools.planner import GraspChoice, Planner
from twincell.benchmarks.report.figures import WITH_A_PAPER, costs, evaluations, shipped_training, success
from twincell.benchmarks.report.media import clip, new_figure, plot
from twincell.benchmarks.report.page import Media, Report, Table, Target
from twincell.benchmarks.report.words import counted, introduce, policy, task_name
from twincell.benchmarks.speed import probes
from twincell.benchmarks.suite import FIRST_SEED, Count, Results, Suite
from twincell.benchmarks.work import Plan
from twincell.encoders.threads import one_thread
from twincell.envs.task import Observation, SimulatedCell
from twincell.envs.tools import depth_map
from twincell.envs.tools.generator import LAYOUTS
from twincell.envs.tools.simulation import SimToolScene
from twincell.envs.tools.spec import MAP_SPAN, turned
from twincell.envs.tools.task import TOOL_HAMMER, TOOL_SWEEP


class Tools(Suite):
    """Every method meets the same tools, in the same order."""

    title = "Task-oriented grasping of tools, beside its baselines"
    source = WITH_A_PAPER

    episodes: Count = 1000  # for TOG-Net
    baseline_episodes: Count = 200  # the first of those, at most; a fifth for each check, and twice as many resets

    @property
    def _shared(self) -> int:
        return min(self.episodes, self.baseline_episodes)

    def plan(self) -> Plan:
        counts, fifth = dict.fromkeys(METHODS, self._shared) | {"shipped": self.episodes}, max(1, self._shared // 5)
        return {
            env_id: {
                **{name: partial(_test, env_id, name, count) for name, count in counts.items()},
                "finer": partial(_finer, env_id, fifth),
                "speed": partial(probes.replay, env_id, fifth),
                "memory": partial(memory, env_id, 2 * self._shared),
                "training": partial(shipped_training, env_id),
            }
            for env_id in (TOOL_SWEEP, TOOL_HAMMER)
        }

    def targets(self, results: Results) -> list[Target]:
        tests = {task_name(env_id): task["shipped"] for env_id, task in results.items()}
        return [
            Target(f"{name}: TOG-Net solves at least {_LEAST:.0%}", success(test), test["success_rate"] >= _LEAST)
            for name, test in tests.items()
        ]

    def opening(self, results: Results) -> str:
        return (
            "A grasp that holds a tool well may be useless for the job. TOG-Net, which chooses its grasp for the task, "
            f"met {counted(self.episodes, 'test tool')} in each of two tasks, and {len(METHODS) - 1} baselines and "
            f"controls met the first {self._shared:,} of them."
        )

    def report(self, results: Results) -> Report:
        names = {key: policy(TOOL_SWEEP, key).name for key in METHODS}
        tasks = {task_name(env_id): task for env_id, task in results.items()}
        solved = {label: {name: success(task[key]) for name, task in tasks.items()} for key, label in names.items()}
        return {
            "Results": [
                Table("Policy", solved, "Test tools with which the task was done."),
                "The paper (Fang and others, 2018) reports 71.1% for sweeping and 80.0% for hammering. That was on a "
                "physical robot, with other tools and rules, so it cannot be ranked against these.",
            ],
            **introduce(dict.fromkeys(results, METHODS)),
            "The grasp moves with the task": [qualities()],
            **{
                task_name(env_id): [
                    *(clip(env_id, source, episodes=2) for source in (None, "task-agnostic")),
                    evaluations("Policy", {label: task[key] for key, label in names.items()}),
                    evaluations("TOG-Net, by the tool's shape", task["shipped"]["layouts"]),
                ]
                for env_id, task in results.items()
            },
            "Cost and fidelity": [Table.by_column("", {name: _costs(task) for name, task in tasks.items()})],
        }


METHODS = (
    *("shipped", "no-critic", "task-agnostic", "fixed-rule", "task-oriented-random", "task-agnostic-random"),
    *("antipodal-random", "random", "another-depth", "search"),
)
_LEAST = 0.95  # TOG-Net's success rate
_SHOWN = 5  # tools in the picture


class AnotherDepth(gym.ObservationWrapper[Observation, np.ndarray, Observation]):
    """Shows the depth map of another episode. The target and the grasp stay true."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._depth = self.env.reset(seed=None if seed is None else seed + 10**6)[0]["depth"]
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Observation) -> Observation:
        return {**observation, "depth": self._depth}


def _test(env_id: str, name: str, count: int) -> dict[str, Any]:
    if name == "another-depth":
        with probes.make(env_id) as env:
            episodes = list(play(AnotherDepth(env), load_policy(env), range(FIRST_SEED, FIRST_SEED + count)))
    else:
        episodes = list(evaluate(env_id, None if name == "shipped" else name, episodes=count, seed=FIRST_SEED))
    groups = {layout: [each for each in episodes if each.first["layout"] == layout] for layout in LAYOUTS}
    return {
        **summarize(episodes),
        "grasp_rate": sum(each.last["grasp_success"] for each in episodes) / count,
        "layouts": {layout: summarize(group) for layout, group in groups.items() if group},
    }


def _finer(env_id: str, count: int) -> dict[str, Any]:
    """How often a quarter of the time step gives the same outcome under the fixed rule, which solves about half."""
    cells = [SimulatedCell(substeps=fineness * SimToolScene.substeps) for fineness in (1, 4)]
    usual, finer = np.array(
        [[each.success for each in evaluate(env_id, "fixed-rule", episodes=count, cell=cell)] for cell in cells]
    )
    return {"episodes": count, "success_rate": usual.mean(), "agreement": (usual == finer).mean()}


def memory(env_id: str, resets: int) -> dict[str, Any]:
    """How much peak memory grows over many resets."""
    # In a new process, since an earlier peak would hide any growth.
    return {"resets": resets, "growth_bytes": probes.apart(partial(probes.growth, env_id, resets))[0]}


def _costs(task: Mapping[str, Any]) -> dict[str, str]:
    finer, memory = task["finer"], task["memory"]
    unchanged = f"{finer['agreement']:.1%} of {finer['episodes']}, of which {finer['success_rate']:.0%} succeed"
    return {
        **costs(task["speed"], task["training"]),
        "Outcomes unchanged at a quarter of the time step": unchanged,
        f"Memory growth over {memory['resets']:,} resets": f"{memory['growth_bytes'] / 1e6:.1f} MB",
    }


@one_thread()
def qualities() -> Media:
    """Q_G beside each task's Q_T, over the same test tools."""
    sweep, hammer = TogNet.load("sweep", shipped_file(TOOL_SWEEP)), TogNet.load("hammer", shipped_file(TOOL_HAMMER))
    rows: list[tuple[str, TogNet, GraspChoice]] = [
        ("Holding", hammer, "stable"),
        ("Sweeping", sweep, "checked"),
        ("Hammering", hammer, "checked"),
    ]
    figure = new_figure(3.4)
    grid = figure.subplots(len(rows), _SHOWN, subplot_kw={"xticks": [], "yticks": []})
    with probes.make(TOOL_SWEEP) as env:
        for seed, column in enumerate(grid.T):
            depth = env.reset(seed=seed)[0]["depth"]
            corners = depth_map.bounds(depth)[:, :2]
            (x, y), half = corners.mean(axis=0), np.ptp(corners, axis=0).max() / 2 + 0.01
            for axes, (label, network, choice) in zip(column, rows, strict=True):
                planner = Planner(network, depth, np.random.default_rng(0))
                best, grasps = planner.grasp(choice), planner.candidates(300)
                axes.imshow(depth, "gray", vmin=0.1, vmax=0.2, extent=np.array([-1, 1, -1, 1]) * MAP_SPAN / 2)
                values = np.exp(planner.score(grasps, choice))
                order = values.argsort()
                dots = axes.scatter(*grasps[order, :2].T, 5, values[order], vmin=0, vmax=1, cmap="plasma")
                axes.plot(*(best[:2] + turned([(-0.04, 0), (0.04, 0)], best[3])).T, "s-", color="C2", markersize=3)
                axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half), ylabel="" if seed else label)
    figure.colorbar(dots, ax=grid, shrink=0.6, label="Predicted chance")
    return plot(
        figure,
        f"Candidate grasps on the depth maps of {_SHOWN} test tools, coloured by TOG-Net's prediction for holding the "
        "tool, and for each task. The green line joins the fingers of the grasp that it chooses.",
    )
