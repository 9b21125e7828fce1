"""The connector task's part in the shared suites."""

from functools import partial
from typing import Any

from twincell.benchmarks.baselines.case import Baseline
from twincell.benchmarks.connector.description import CONNECTOR
from twincell.benchmarks.demonstrations.case import Case
from twincell.benchmarks.profile import Profile
from twincell.benchmarks.speed.probes import Env, Seconds, Sizes, each_call, make
from twincell.envs.connector.task import CONNECTOR_SEARCH


def _probes(sizes: Sizes) -> dict[str, Any]:
    return {"wrappers": {CONNECTOR_SEARCH: [partial(_wrappers, side, sizes.seconds) for side in (64, 202)]}}


def _wrappers(image_size: int, seconds: float) -> Seconds:
    """A random step, resets included, bare and through each wrapper."""
    from twincell.encoders import AssemblyFeatures, ImageFeatures, SeriesFeatures

    def step(env: Env) -> None:
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()

    found = {}
    with make(CONNECTOR_SEARCH, image_size=image_size) as bare:
        wrapped = {kind.__name__: kind(bare) for kind in (ImageFeatures, SeriesFeatures, AssemblyFeatures)}
        for name, env in {"bare": bare, **wrapped}.items():
            env.action_space.seed(0)
            env.reset(seed=0)
            found[name] = each_call(partial(step, env), seconds)
    return found


_case = partial(Case, CONNECTOR_SEARCH)
PROFILE = Profile(
    image_size=64,
    description=CONNECTOR,
    expert_episodes=200,
    cases={
        "Connector": {},
        "Connector, yaw": {"yaw": True},
        "Random connectors": {"connector": "random"},
        "Random connectors, yaw": {"connector": "random", "yaw": True},
    },
    demonstrations={
        "bc": _case("bc, default actions", "bc", 20, 0.97, keywords={}, step_time=0.17),
        "bc-continuous": _case("bc, continuous control", "bc", 50, 0.9),
        "hil": _case("hil, continuous control", "hil", 20, 0.99),
        "hil-no-demos": _case("hil, from interventions alone", "hil", 0),
        "hil-no-imitation": _case("hil, with imitation=0", "hil", 20, settings={"imitation": 0}),
        "hil-cell": _case("hil, on the virtual cell", "hil", 20, 0.95, {"steps": 1800}, cell_truth="seated"),
    },
    baselines={
        "connector-state": Baseline("Connector, from state", "ppo", 0.2, 0.99, 5, keywords={"observation": "state"}),
        "connector": Baseline("Connector, from pixels and touch", "ppo", 1.5, 0.98, 5),
    },
    probes=_probes,
    rates={
        name: f"twincell:{CONNECTOR_SEARCH}{options}"
        for name, options in {
            "env": "",
            "features": ":AssemblyFeatures",
            "batch": ":batch",
            "batch features": ":batch:AssemblyFeatures",
            "batch wide": ":batch:wide",
            "batch state": ":batch:state",
        }.items()
    },
    outcomes="twincell.benchmarks.connector.outcomes:MISHAPS",
    cells={
        "UR10e, Hand-E and D405": {"arm": "UR10e", "sensor": "builtin", "gripper": "hand-e", "camera": "d405"},
        "a socket in a wall": {"keywords": {"socket_pose": "wall"}},
        "an RJ45 in a wide scene": {"keywords": {"randomize": "wide", "connector": "rj45"}},
    },
)
