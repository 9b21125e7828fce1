"""The fruit suite: the shipped detector beside its baselines, the paper's experiments, and checks on the task."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from twincell.agents import train
from twincell.agents.evaluation import summarize
from twincell.agents.fruit.detector import STRIDES, Detector
from twincell.agents.tasks import evaluate
from twincell.benchmarks.fruit import checks, labels
from twincell.benchmarks.report.figures import WITH_A_PAPER, costs, evaluations, share, shipped_training
from twincell.benchmarks.report.media import clip, new_figure, plot
from twincell.benchmarks.report.page import Media, Report, Table
from twincell.benchmarks.report.words import counted, introduce, policy
from twincell.benchmarks.speed import probes
from twincell.benchmarks.suite import FIRST_SEED, Changes, Results, Suite
from twincell.benchmarks.work import RUNS, Plan
from twincell.envs.fruit.drawing import draw_grasps
from twincell.envs.fruit.spec import FRUITS, PEEL
from twincell.envs.fruit.task import FRUIT_GRASP

# Test tables for each policy. They hold nine fruit on average, so 160 give every kind over 200 attempts.
_TABLES = {
    "shipped": 160,
    "highest-point": 60,
    "no-rules": 60,
    "stride-18": 60,
    "single-stage": 30,
    "mse": 60,
    "random": 10,
}
_IMAGES, _LABELS = 18, 900  # the paper's training set

_POLICIES = ("shipped", "no-rules", "stride-18", "single-stage", "mse", "few-labels", "highest-point", "random")
_METHODS = {name: policy(FRUIT_GRASP, name).name for name in _POLICIES}
_METHODS |= {
    "peel": f"{_METHODS['shipped']}, on peel",
    "finer": f"{_METHODS['shipped']}, at a quarter of the time step",
}
_PAPER = dict(zip(FRUITS, (45, 50, 50, 38, 50, 50), strict=True))  # successes in 50 attempts


class Fruit(Suite):
    """Every policy meets the same tables in the same order, so any two can be compared on those that both met."""

    title = "Picking fruit from a table with a soft gripper"
    source = WITH_A_PAPER

    scale: float = Field(1.0, gt=0, le=100)  # on every number of tables, images and labels
    recipe: Changes = Field({})  # to the one that trains on the few labels
    first_seed: int = Field(FIRST_SEED, ge=0)

    def _scaled(self, usual: int) -> int:
        return max(1, round(usual * self.scale))

    def plan(self) -> Plan:
        return {
            "few-labels": self._few_labels,
            **{name: partial(self._test, None if name == "shipped" else name, each) for name, each in _TABLES.items()},
            "fully-right": partial(labels.fully_right, 2 * self._scaled(500)),
            "peel": partial(self._test, None, 15, kinds=[PEEL]),
            "finer": partial(self._test, None, 30, cell=checks.FINER),
            "agreement": partial(checks.agreement, self._scaled(30)),
            "detection": partial(checks.detection_time, self._scaled(30)),
            "speed": partial(probes.replay, FRUIT_GRASP, self._scaled(15)),
            "training": partial(shipped_training, FRUIT_GRASP),
        }

    def opening(self, results: Results) -> str:
        return (
            f"The two-stage grasp detector that is shipped with twincell tried to clear "
            f"{counted(results['shipped']['episodes'], 'test table')} of generated fruit. Its ablations and baselines "
            "met the first of those tables, in the same order."
        )

    def report(self, results: Results) -> Report:
        few, right = results["few-labels"], results["fully-right"]["shipped"]
        bare = 1 - right["on_fruit"]["labels"] / right["labels"]
        return {
            "Results": [
                evaluations("Policy", {label: results[name] for name, label in _METHODS.items()}),
                f"The few labels are {few['good']} good and {few['bad']} bad ones on "
                f"{counted(few['images'], 'image')}, placed from the true geometry. Peel was never trained on.",
            ],
            **introduce({FRUIT_GRASP: _POLICIES}),
            "By kind of fruit": [
                Table("Policy", _policies(results), "An attempt counts for the fruit nearest to its pixel."),
                "The paper (Liu, Hu and Wang) used a physical robot, with another gripper and other fruit, so it "
                "cannot be ranked against these.",
            ],
            "Detections": [detections(), clip(FRUIT_GRASP), clip(FRUIT_GRASP, "highest-point")],
            "The paper's fully-right measure": [
                _fully_right(results),
                "A prediction at a labelled place is fully right if its quality is, and for a good label its angle "
                "and depth too. Half of the labels are good, and half bad, by simulated trials. An angle is right "
                "within 10° of any that works. That is easier than the paper's rule, which has one angle, and under "
                f"which it reports 82.8%. Of the labels, {bare:.0%} are on bare table, where the detector does not "
                "look and cannot be wrong.",
            ],
            "Cost and fidelity": [_costs(results)],
        }

    def _test(self, source: str | Path | None, tables: int, **keywords: Any) -> dict[str, Any]:
        episodes = list(evaluate(FRUIT_GRASP, source, episodes=self._scaled(tables), seed=self.first_seed, **keywords))
        return {**summarize(episodes), "failures_by_table": [each.steps - round(each.reward) for each in episodes]}

    def _few_labels(self) -> dict[str, Any]:
        """Trains from nothing on a few labelled frames, through the same code as `twincell train --labels`."""
        folder, images = RUNS.get() / "few-labels", self._scaled(_IMAGES)
        if folder.exists():
            # It is this work item's own, from an interrupted run or from other code.
            shutil.rmtree(folder)
        counts = labels.write_labelled_frames(folder / "frames", images, 2 * self._scaled(_LABELS // 2))
        options: dict[str, Any] = {"method": "marks-only", "settings": self.recipe, "device": "cpu", "progress": False}
        train(FRUIT_GRASP, folder / "run", labels=folder / "frames", **options)
        return {**self._test(folder / "run", 60), "images": images, "good": counts[True], "bad": counts[False]}


def _policies(results: Results) -> dict[str, dict[str, object]]:
    """Each one's successes by kind of fruit, and what else the headline leaves out."""
    tables, rows = results["highest-point"]["episodes"], {}
    for name, label in _METHODS.items():
        each, failures = results[name], results[name]["failures_by_table"]
        rows[label] = {
            f"Failures on the first {counted(tables, 'table')}": sum(failures[:tables])
            if len(failures) >= tables
            else "–",
            "Median peak force (N)": f"{each['peak_force']['median']:.1f}",
            **{kind: f"{of['successes']} of {of['attempts']}" for kind, of in each["kinds"].items() if kind in FRUITS},
        }
    return {**rows, "The paper, on a robot": {kind: f"{count} of 50" for kind, count in _PAPER.items()}}


def _fully_right(results: Results) -> Table:
    rows = {
        _METHODS[name]: {
            "Fully right": share(each["successes"], each["labels"]),
            **{f"Wrong {part}": f"{count / each['labels']:.1%}" for part, count in each["errors"].items()},
            "Of those not on bare table": share(each["on_fruit"]["successes"], each["on_fruit"]["labels"]),
        }
        for name, each in results["fully-right"].items()
    }
    return Table("Network", rows)


def _costs(results: Results) -> Table:
    times, rows = results["detection"], costs(results["speed"], results["training"])
    rows["One pass of the two VGG16 streams"] = f"{times['vgg16']:.2f} s"
    for stride in STRIDES:
        each = times[f"stride_{stride}"]
        rows[f"Detection, with a stride of {stride}"] = f"{1000 * each:.1f} ms, {times['vgg16'] / each:.0f}× faster"
    for key, label in ("finer", "at a quarter of the time step"), ("shortcuts", "by the simulator's shortcuts"):
        rows[f"Outcomes unchanged {label}"] = "; ".join(
            f"{each[key]:.1%} of {each['attempts']} {group} grasps, of which {each['success_rate']:.0%} succeed"
            for group, each in results["agreement"].items()
        )
    return Table.by_column("On one core", {"Measured": rows})


def detections() -> Media:
    """The detector's five grasps on the first test tables, and on peel."""
    detector, figure = Detector.load(), new_figure(4.9)
    scenes = [(0, FRUITS), (1, FRUITS), (2, FRUITS), (0, (PEEL,))]
    for axes, (seed, kinds) in zip(figure.subplots(2, 2).flat, scenes, strict=True):
        with probes.make(FRUIT_GRASP, kinds=kinds) as env:
            observation, intrinsics = env.reset(seed=seed)[0], env.get_wrapper_attr("lens")
        image, depth = observation["image"], observation["depth"]
        axes.imshow(draw_grasps(image, detector.detect(image, depth, intrinsics), intrinsics, depth))
        axes.set_axis_off()
    caption = "The detector's best grasps on three test tables, and at the lower right on peel, as open fingertips"
    return plot(figure, f"{caption} with their rank and predicted quality. It takes the magenta one.")
