"""What a suite is: its settings, its work items and its report."""

import json
import platform
import shlex
import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import joblib
from pydantic import BeforeValidator, Field

from twincell.agents.method import Settings
from twincell.agents.parallel import is_on_ray
from twincell.agents.run import Run, open_run
from twincell.benchmarks.report.page import Glossary, Report, Target, Term, print_tables, render, verdicts
from twincell.benchmarks.report.words import counted
from twincell.benchmarks.work import RUNS, Plan, measure_all, resume_runs
from twincell.encoders.storage import FORMAT
from twincell.envs.errors import InputError
from twincell.envs.files import write_file
from twincell.envs.task import SPLITS

Results = Mapping[str, Any]

_UNSET = ("", "{}", "None")  # settings that the report leaves out
FIRST_SEED = 4_000_000  # of the grasping suites' test episodes. Earlier designs played the lower ones

# The types of settings. `--set` gives words with commas between them, and changes to a training recipe as JSON.
Count = Annotated[int, Field(ge=1, le=100_000)]
Split = Annotated[str, Field(pattern=f"^({'|'.join(SPLITS)})$")]
Words = Annotated[list[str], BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)]
Changes = Annotated[dict[str, Any], BeforeValidator(lambda each: json.loads(each) if isinstance(each, str) else each)]


class Suite(Settings):
    """A benchmark. Each field is a setting, which `--set` can change. A subclass has a `plan` and a `report`.

    Attributes:
        title: Its report's, which says what is measured.
        source: Where its figures come from, for the end of the report's opening.
        alone: Whether it needs this machine, and runs one work item at a time.
    """

    title: ClassVar[str] = ""
    source: ClassVar[str] = "Every figure is from simulation."
    alone: ClassVar[bool] = False

    @classmethod
    def configured(cls, settings: Mapping[str, Any]) -> Self:
        """The suite with these settings, which may be text."""
        for name, field in cls.model_fields.items():
            if field.is_required() and name not in settings:
                raise InputError(f"this suite needs --set {name}=..., {field.description}")
        return cls.model_construct().changed(settings)

    def plan(self) -> Plan:
        """Its work items, nested as in `results.json`."""
        raise NotImplementedError

    def measure(self, run: Run) -> Results:
        """Its results, by default those of its `plan`."""
        results: Results = measure_all(run, self.plan(), self.inputs(run), 1 if self.alone else None)
        return results

    def inputs(self, run: Run) -> str:
        """Text that changes with its settings, and with the files in any folder that they name."""
        files = (file for _, value in self if isinstance(value, Path) for file in sorted(value.resolve().rglob("*")))
        given = (file for file in files if file.is_file() and not file.is_relative_to(run.folder.resolve()))
        return repr((self, [(file, file.stat().st_mtime_ns) for file in given]))

    def opening(self, results: Results) -> str:
        """The report's first paragraph: what this run measured, and how."""
        return ""

    def report(self, results: Results) -> Report:
        """Its report, whose first section's tables are also printed. Its training runs are in `RUNS`."""
        raise NotImplementedError

    def targets(self, results: Results) -> list[Target]:
        """Its goals and whether each was met, with which the report begins."""
        return []

    def passed(self, results: Results) -> bool:
        """Whether the command exits with 0."""
        return all(target.met for target in self.targets(results))

    def run(self, name: str, out: Path) -> bool:
        """Leaves `results.json` and `report.html` in `out`, and says whether it `passed`. It resumes earlier work.

        Any `clips` among the results are for the report alone.
        """
        if self.alone and is_on_ray():
            raise InputError(f"the {name} suite runs on this machine; leave out --ray")
        start = time.monotonic()
        with open_run(out, {"suite": name}) as run:
            RUNS.set(out / "runs")
            recipes = [value for _, value in self if isinstance(value, dict)]
            resumed = resume_runs(RUNS.get(), repr(recipes))
            report = self.report(results := self.measure(run))
            about = {
                "format": FORMAT,
                "suite": name,
                "settings": self.model_dump(mode="json"),
                "twincell": version("twincell"),
                "machine": f"{platform.system()} {platform.machine()}, {counted(joblib.cpu_count(), 'core')}",
                "wall_seconds": time.monotonic() - start,
                "resumed": resumed,
            }
            stored = {key: value for key, value in {**about, **results}.items() if key != "clips"}
            write_file(out / "results.json", json.dumps(stored, indent=1).encode(), overwrite=True)
            write_file(out / "report.html", self.page(about, results, report).encode(), overwrite=True)
        print_tables([*next(iter(report.values())), verdicts(self.targets(results))])
        passed = self.passed(results)
        verdict = "" if passed else "A target was missed. "
        print(f"{verdict}Took {_took(about)}. See {out / 'report.html'} and {out / 'results.json'}.")
        return passed

    def page(self, about: Results, results: Results, report: Report) -> str:
        """The report as HTML, between its targets and how to repeat it. `about` is the head of `results.json`."""
        name, targets = about["suite"], self.targets(results)
        settings = {key: f"{key}={_typed(value)}" for key, value in about["settings"].items()}
        fields = type(self).model_fields
        changed = [key for key, value in self if value != fields[key].default]
        command = shlex.join(["twincell", "benchmark", name, *(w for key in changed for w in ("--set", settings[key]))])
        defaults = [
            text for key, text in settings.items() if key not in changed and text.partition("=")[2] not in _UNSET
        ]
        facts = {
            "Command": command,
            "Default settings": ", ".join(defaults),
            "Machine": about["machine"] + (", with the work on a Ray cluster" if is_on_ray() else ""),
            "Wall time": _took(about),
        }
        sections: Report = {
            **({"Targets": [verdicts(targets)]} if targets else {}),
            **report,
            "This run": [Glossary("", [Term(*fact) for fact in facts.items() if fact[1]])],
        }
        opening = f"{self.opening(results)} {self.source}".strip()
        byline = f"twincell {about['twincell']} · the {name} suite"
        return render(self.title or f"The {name} suite", opening, byline, sections)


def _took(about: Results) -> str:
    return f"{about['wall_seconds']:,.0f} s" + (", resuming earlier work" if about["resumed"] else " from nothing")


def _typed(value: object) -> str:
    """A setting's value as `--set` takes it."""
    return ",".join(value) if isinstance(value, list) else json.dumps(value) if isinstance(value, dict) else str(value)
