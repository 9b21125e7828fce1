"""The vgg16 suite: the paper's backbone, trained on the shipped detector's labels and tested on tables."""

from typing import Any

from pydantic import Field

from twincell.agents import train
from twincell.agents.evaluation import summarize
from twincell.agents.tasks import evaluate
from twincell.benchmarks.report.figures import evaluations, success
from twincell.benchmarks.report.page import Report, Target
from twincell.benchmarks.report.words import counted, introduce, policy
from twincell.benchmarks.suite import FIRST_SEED, Changes, Count, Results, Suite
from twincell.benchmarks.work import RUNS, Plan
from twincell.envs.fruit.task import FRUIT_GRASP

_LEAST = 0.9  # of attempts


class Vgg(Suite):
    """It downloads the ImageNet weights."""

    title = "Picking fruit with the paper's VGG16 network"

    tables: Count = 12
    recipe: Changes = Field({})
    first_seed: int = Field(FIRST_SEED, ge=0)

    def plan(self) -> Plan:
        return {"vgg16": self._train_and_test}

    def _train_and_test(self) -> dict[str, Any]:
        train(FRUIT_GRASP, out := RUNS.get() / "vgg16", method="vgg16", settings=self.recipe, progress=False)
        return summarize(list(evaluate(FRUIT_GRASP, out, episodes=self.tables, seed=self.first_seed)))

    def targets(self, results: Results) -> list[Target]:
        test = results["vgg16"]
        return [Target(f"{_LEAST:.0%} of attempts succeed", success(test), test["success_rate"] >= _LEAST)]

    def opening(self, results: Results) -> str:
        return (
            "A two-stage grasp detector with the paper's backbone learned from positions that twincell's own detector "
            f"had labelled. It then tried to clear {counted(self.tables, 'test table')} of generated fruit."
        )

    def report(self, results: Results) -> Report:
        table = evaluations("Policy", {policy(FRUIT_GRASP, "vgg16").name: results["vgg16"]})
        return {"Results": [table], **introduce({FRUIT_GRASP: ["vgg16"]})}
