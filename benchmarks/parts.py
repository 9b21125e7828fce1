"""The parts suite: the shipped policies on a folder of your own meshes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import DirectoryPath, Field

from twincell.agents.evaluation import summarize
from twincell.agents.tasks import evaluate
from twincell.benchmarks.profile import having
from twincell.benchmarks.report.figures import evaluations
from twincell.benchmarks.report.page import Report, Table
from twincell.benchmarks.report.words import counted, introduce, policy, task_name
from twincell.benchmarks.speed.probes import loads
from twincell.benchmarks.suite import FIRST_SEED, Changes, Count, Results, Split, Suite, Words
from twincell.benchmarks.work import Plan
from twincell.envs import checks
from twincell.envs.errors import InputError
from twincell.envs.objects.spec import SUFFIXES


class Parts(Suite):
    """Each mesh in each task."""

    title = "The shipped policies on your own meshes"
    alone = True

    folder: DirectoryPath = Field(description="a folder whose meshes, at any depth, are tried")
    match: Words = Field([""])  # a mesh is tried if its path holds one of these, in any case
    envs: Words = Field([])  # by default, every task that takes objects
    masses: Changes = Field({})  # kg, by a mesh's path in the folder. The others have their default mass
    episodes: Count = 100
    searches: int = Field(0, ge=0)  # episodes of the privileged search, which shows what a mesh can do
    baselines: Words = Field([])  # further policies, which play the same episodes
    split: Split = "test"

    def plan(self) -> Plan:
        paths = [path for path in sorted(self.folder.rglob("[!.]*")) if path.suffix.lower() in SUFFIXES]
        mass = {name: {"mass": value} for name, value in self.masses.items()}
        for name in mass:
            checks.choice("each path in masses", name, [str(path.relative_to(self.folder)) for path in paths])
        meshes = {
            name: {
                env_id: partial(self._try, env_id, load, {"file": str(path), **mass.get(name, {})})
                for env_id, load in having("load_objects", self.envs).items()
            }
            for path in paths
            if any(word.lower() in (name := str(path.relative_to(self.folder))).lower() for word in self.match)
        }
        if not meshes:
            raise InputError(f"{self.folder} holds no matching file that ends in {', '.join(SUFFIXES)}")
        return {"meshes": meshes}

    def _try(self, env_id: str, load: Callable[[Any], Any], mesh: dict[str, Any]) -> dict[str, Any]:
        try:
            seconds = loads(partial(load, [mesh]))
        except InputError as error:
            return {"refused": str(error)}
        run = partial(evaluate, env_id, seed=FIRST_SEED, split=self.split, objects=[mesh])
        others = {name: summarize(list(run(name, episodes=count))) for name, count in self._others().items()}
        return {"load_seconds": seconds, **summarize(list(run(episodes=self.episodes))), **others}

    def _others(self) -> dict[str, int]:
        """The episodes of each policy but the shipped one."""
        return dict.fromkeys(self.baselines, self.episodes) | ({"search": self.searches} if self.searches else {})

    def opening(self, results: Results) -> str:
        return (
            f"The trained policies that are shipped with twincell were given "
            f"{counted(len(results['meshes']), 'mesh file')} from {self.folder}, one at a time. They played "
            f"{counted(self.episodes, f'{self.split} episode')} with a mesh in each task that took it."
        )

    def report(self, results: Results) -> Report:
        taken, loading, refusals = {}, {}, []
        for mesh, envs in results["meshes"].items():
            for env_id, each in envs.items():
                name = f"{mesh}, {task_name(env_id).lower()}"
                if "refused" in each:
                    refusals.append(f"Refused {name}: {each['refused']}")
                    continue
                taken[f"{name}: {policy(env_id).name}"] = each
                taken |= {f"{name}: {policy(env_id, other).name}": each[other] for other in self._others()}
                first, second = each["load_seconds"]
                loading[name] = {"First load": f"{first:.1f} s", "Second load": f"{second:.2f} s"}
        return {
            "Results": [
                evaluations("Mesh, task and policy", taken),
                Table("Mesh and task", loading, "CPU time, starting with an empty cache."),
                *refusals,
            ],
            **introduce(dict.fromkeys(having("load_objects", self.envs), (None, *self._others()))),
        }
