"""What the fruit suite measures beside success rates."""

import time
from typing import Any

import numpy as np
import torch

from twincell.agents import load_policy
from twincell.agents.fruit.backbones import TwoStreamVgg
from twincell.agents.fruit.detector import BEST, STRIDES, Detector
from twincell.benchmarks.speed.probes import make
from twincell.encoders.threads import one_thread
from twincell.envs.fruit.spec import MOST_ANGLE
from twincell.envs.fruit.table_map import TableMap
from twincell.envs.fruit.task import FRUIT_GRASP
from twincell.envs.task import SimulatedCell

FINER = SimulatedCell(substeps=4)

_VGG_PASSES = 3
_SLOPPY = 4.0  # cells, standard deviation


@one_thread()
def detection_time(frames: int) -> dict[str, Any]:
    """Median CPU seconds from a full table's 640×480 frame to ranked grasps, and for one pass of both VGG16 streams."""
    seconds: dict[str, list[float]] = {}
    detectors = {f"stride_{stride}": Detector.load(stride=stride) for stride in STRIDES}
    streams = TwoStreamVgg()  # its time does not depend on its weights
    with make(FRUIT_GRASP) as env:
        intrinsics = env.get_wrapper_attr("lens")
        # The first frame compiles and loads things. The passes are spread among the rest, so both meet the same load.
        for seed in range(frames + 1):
            observation = env.reset(seed=seed)[0]
            for name, detector in detectors.items():
                start = time.process_time()
                detector.detect(observation["image"], observation["depth"], intrinsics)
                seconds.setdefault(name, []).extend([time.process_time() - start] if seed else [])
            if seed and (seed - 1) % -(-frames // _VGG_PASSES) == 0:
                image, start = torch.rand(1, 4, intrinsics.height, intrinsics.width), time.process_time()
                streams.frozen(image)
                seconds.setdefault("vgg16", []).append(time.process_time() - start)
    return {"frames": frames, **{name: float(np.median(times)) for name, times in seconds.items()}}


def planning_times(frames: int, container: str | None) -> list[float]:
    """The CPU seconds that the shipped policy takes over the first frame of each of so many test episodes."""
    seconds = []
    with make(FRUIT_GRASP, container=container) as env:
        policy = load_policy(env)
        for seed in range(frames + 1):
            observation, start = env.reset(seed=seed)[0], time.process_time()
            policy.predict(observation)
            seconds.append(time.process_time() - start)
    # The first call compiles and loads things.
    return seconds[1:]


def agreement(tables: int) -> dict[str, Any]:
    """For each table's best grasp, and for its five spoilt: how often the outcome is the same at a `finer` time step,
    and with the simulator's `shortcuts`.
    """
    detector, outcomes = Detector.load(), {}
    cells = {"usual": SimulatedCell(), "finer": FINER, "shortcuts": SimulatedCell(shortcuts=True)}
    for name, cell in cells.items():
        rng, tried = np.random.default_rng(0), []
        with make(FRUIT_GRASP, cell=cell) as env:
            task: Any = env.unwrapped
            for seed in range(tables):
                observation = env.reset(seed=seed)[0]
                table = TableMap(observation["image"], observation["depth"], task.lens)
                found = detector.search(table)
                spoilt = [
                    table.grasp(
                        position + rng.normal(0, _SLOPPY, 2), rng.uniform(-MOST_ANGLE, MOST_ANGLE), depths.mean()
                    )
                    for position, depths in zip(found.positions[:BEST], found.depths[:BEST], strict=True)
                ]
                for index, grasp in enumerate(filter(None, [next(found.grasps(table))[0], *spoilt])):
                    tried.append((index == 0, not task.attempt(grasp)))
                    task.scene.rewind()
        best, outcomes[name] = np.array(tried).T
    usual = outcomes.pop("usual")
    return {
        group: {
            "attempts": int(chosen.sum()),
            "success_rate": usual[chosen].mean(),
            **{name: (usual == other)[chosen].mean() for name, other in outcomes.items()},
        }
        for group, chosen in (("best", best), ("spoilt", ~best))
    }
