"""The tool tasks' part in the shared suites."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from twincell.benchmarks.baselines.case import Baseline
from twincell.benchmarks.demonstrations.case import FROM_PIXELS, Case
from twincell.benchmarks.profile import Profile
from twincell.benchmarks.speed.probes import COMMAND, Seconds, Sizes, loads, wall_time
from twincell.benchmarks.tools.description import HAMMERING, SWEEPING
from twincell.envs.tools.generator import random_tool
from twincell.envs.tools.task import TOOL_HAMMER, TOOL_SWEEP


def _probes(sizes: Sizes) -> dict[str, Any]:
    def collect(workers: int) -> list[Any]:
        command = [*COMMAND, "collect", TOOL_SWEEP, f"--workers={workers}", "--out=."]
        return [partial(wall_time, [*command, f"--trials={sizes.scaled(trials)}"], 1) for trials in (200, 2000)]

    triangles = max(200, sizes.scaled(20_000))
    return {
        "meshes": {f"{triangles:,} triangles": [partial(_mesh_import, triangles * scale) for scale in (1, 10)]},
        "collection": {"1 worker": collect(1), "2 workers": collect(2)},
    }


def _mesh_import(triangles: int) -> Seconds:
    """A first and a second load of a flared bar in a binary STL file."""
    import trimesh

    from twincell.envs.tools.scanned import load_tools

    along = np.linspace(0, 1, sides := round((triangles / 2) ** 0.5))
    with tempfile.TemporaryDirectory() as folder:
        # The first shape leaves out importing and compiling. Each is new, whatever cache the system has.
        for radius in np.random.default_rng().uniform(0.015, 0.0151, 2):
            outline = [(0, 0), *np.column_stack([radius + 0.02 * along**8, 0.3 * along]), (0, 0.3)]
            bar: Any = trimesh.creation.revolve(np.array(outline), sections=sides)
            bar.export(file := Path(folder, f"{radius}.stl"))
            first, second = loads(partial(load_tools, [file]))
    return {"first load": first, "second load": second}


def _baselines(name: str) -> dict[str, Baseline]:
    title, state = name.capitalize(), {"observation": "state"}
    return {
        f"{name}-state": Baseline(f"{title}, from state", "sac", 15, 0.8, episodes=100, keywords=state),
        name: Baseline(f"{title}, from depth", "sac", 40, 0.6, episodes=100),
    }


HAMMER = Profile(
    image_size=144,
    description=HAMMERING,
    cases={"Hammer": {}},
    baselines=_baselines("hammer"),
    rates={"hammer": f"twincell:{TOOL_HAMMER}:continuous"},
    load_objects="twincell.envs.tools.scanned:load_tools",
    random_objects={"tool": lambda rng: random_tool(rng).mesh()},
    outcomes="twincell.benchmarks.tools.outcomes:HAMMER",
    parity="twincell.benchmarks.tools.parity:trials",
)
SWEEP = replace(
    HAMMER,
    description=SWEEPING,
    cases={"Sweep": {}},
    demonstrations={"sweep": Case(TOOL_SWEEP, "bc", "bc", 500, 0.6, FROM_PIXELS | {"updates": 16_000}, by_expert=True)},
    baselines=_baselines("sweep"),
    probes=_probes,
    rates={"sweep": f"twincell:{TOOL_SWEEP}:continuous"},
    outcomes="twincell.benchmarks.tools.outcomes:SWEEP",
)
