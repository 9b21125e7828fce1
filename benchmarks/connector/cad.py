"""The cad suite: the shipped policy, and the spiral, on each plug and socket in a folder of the user's own."""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from twincell.agents.evaluation import summarize
from twincell.agents.tasks import evaluate
from twincell.benchmarks.connector.runs import solved
from twincell.benchmarks.report.page import Report, Table
from twincell.benchmarks.suite import Count, Results, Split, Suite
from twincell.benchmarks.work import Plan
from twincell.envs.connector.cad.settings import SUFFIXES
from twincell.envs.connector.spec import parse_connector
from twincell.envs.connector.task import CONNECTOR_SEARCH
from twincell.envs.errors import InputError

_NAMES = ("plug", "socket"), ("peg", "hole")
_TRIALS: dict[str, tuple[str | None, bool | str]] = {
    "Shipped": (None, True),
    "Shipped, wide": (None, "wide"),
    "Spiral": ("spiral", True),
    "Spiral, wide": ("spiral", "wide"),
}


class CadPairs(Suite):
    """A pair is two files in one folder, named `plug` and `socket` or `peg` and `hole`, and saved assembled."""

    folder: Path = Field(description="a folder whose subfolders each hold a plug and a socket")
    episodes: Count = 100
    split: Split = "test"

    def plan(self) -> Plan:
        files = {path.with_suffix(""): path for path in self.folder.rglob("*") if path.suffix.lower() in SUFFIXES}
        pairs = {
            str(stem.parent.relative_to(self.folder)): {"plug": str(path), "socket": str(files[stem.with_name(socket)])}
            for stem, path in sorted(files.items())
            for plug, socket in _NAMES
            if stem.name == plug and stem.with_name(socket) in files
        }
        if not pairs:
            raise InputError(f"no folder in {self.folder} holds two CAD files named plug and socket")
        return {"pairs": {name: partial(self._test, pair) for name, pair in pairs.items()}}

    def _test(self, pair: dict[str, str]) -> dict[str, Any]:
        try:
            connector = parse_connector(pair)
        except InputError as refusal:
            return {"refused": str(refusal)}
        run = partial(evaluate, CONNECTOR_SEARCH, episodes=self.episodes, split=self.split, connector=pair)
        return {
            "fit": {name: getattr(connector, name) for name in ("width", "height", "depth", "clearance", "chamfer")},
            **{name: summarize(list(run(source, randomize=scenes))) for name, (source, scenes) in _TRIALS.items()},
        }

    def report(self, results: Results) -> Report:
        pairs = {name: pair for name, pair in results["pairs"].items() if "fit" in pair}
        groups = {**{name: [pair] for name, pair in pairs.items()}, **({"All": list(pairs.values())} if pairs else {})}
        rates = {
            name: {trial: solved([pair[trial] for pair in group]) for trial in _TRIALS}
            for name, group in groups.items()
        }
        fits = {name: {key: f"{1000 * size:.2f}" for key, size in pair["fit"].items()} for name, pair in pairs.items()}
        return {
            "Results": [
                *([Table("Pair", rates), Table("Mating section (mm)", fits)] if pairs else []),
                "Episodes solved, with 95% intervals, and their mean steps. The policy has 50 steps. The spiral knows "
                "the size, the clearance and the chamfer, and has the time that it needs.",
                *(pair["refused"] for pair in results["pairs"].values() if "refused" in pair),
            ]
        }
