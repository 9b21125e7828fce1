"""Chooses a grasp and a stroke with a TOG-Net, from observations alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
import torch
from torch.nn.functional import logsigmoid

from twincell.agents.policy import Policy, State
from twincell.agents.tools import crops
from twincell.agents.tools.antipodal import antipodal_grasps
from twincell.agents.tools.network import Heads, TogNet, decode, encode
from twincell.encoders.threads import one_thread
from twincell.envs.geometry import Array
from twincell.envs.task import Observation
from twincell.envs.tools.depth_map import Depth
from twincell.envs.tools.env import ToolEnv
from twincell.envs.tools.spec import GRASPS, PEG_DISTANCE, Places, wrap

SAMPLES, ELITES, ROUNDS = 64, 6, 3  # of the cross-entropy method, as in the authors' code
GRASP_SPREAD = np.array([0.002, 0.008, 0.002, 0.03])  # m and rad, in the grasp's frame: mostly along the bar
_AIM_SPREAD = np.array([0.006, 0.006, 0.002, 0.04])
_TRUST = 0.25  # weight of the policy's log density beside the critic's logit, which keeps to strokes it has seen

GraspChoice = Literal["task", "stable", "antipodal"]
StrokeChoice = Literal["refined", "mean", "random"]


def cross_entropy_search(
    candidates: Array, score: Callable[[Array], Array], spread: Array, rng: np.random.Generator
) -> Array:
    """The best place found by refining candidates (n × 4).

    Each round samples from a Gaussian around each elite, in its own frame. One Gaussian fitted to them all would put
    most samples between a tool's two good ends.
    """
    scores = score(candidates)
    for shrink in 0.7 ** np.arange(ROUNDS):
        elites = np.argsort(-scores)[:ELITES]
        parents = candidates[np.resize(elites, SAMPLES)]
        children = crops.absolute(parents, rng.normal(0, shrink * spread, parents.shape))
        candidates = np.concatenate([candidates[elites], children])
        scores = np.concatenate([scores[elites], score(children)])
    best: Array = candidates[scores.argmax()]
    return best


class Planner:
    """A network's view of one depth map. Grasps and strokes are places, as in `twincell.envs.tools.spec`.

    Without a network it offers only `candidates`.
    """

    def __init__(self, network: TogNet | None, depth: Depth, rng: np.random.Generator) -> None:
        self._network, self._depth, self._rng = network, depth, rng
        self._maps = crops.heights_of(depth)[None]
        self._centroid = crops.centroid(self._maps[0])

    def candidates(self, count: int = SAMPLES) -> Array:
        """Antipodal grasps; or, if there are none, grasps at the middle of whatever shows."""
        grasps = antipodal_grasps(self._depth, count, self._rng)
        yaws = np.linspace(0, np.pi, 12, endpoint=False)
        return grasps if len(grasps) else np.array([(*self._centroid, GRASPS.low[2], yaw) for yaw in yaws])

    @torch.inference_mode()
    def qualities(self, grasps: Array) -> tuple[Array, Array]:
        """The logarithms of Q_G, and of Q_T = Q_G · Q_T|G, for grasps as the env would make them."""
        assert self._network is not None
        frames = crops.facing(GRASPS.place(GRASPS.action(grasps)), self._centroid)
        heads = self._network(self._maps, frames, strokes=False)
        stable = logsigmoid(heads.grasp.double())
        return stable.numpy(), (stable + logsigmoid(heads.task)).numpy()

    def grasp(self, choice: GraspChoice = "task") -> Array:
        """The grasp with the best Q_T, the one with the best Q_G, or any antipodal one."""
        candidates = self.candidates()
        if choice == "antipodal":
            return np.array(candidates[0])
        return cross_entropy_search(
            candidates, lambda grasps: self.qualities(grasps)[choice == "task"], GRASP_SPREAD, self._rng
        )

    @torch.inference_mode()
    def stroke(self, grasp: Array, strokes: Places, *, refine: bool = True) -> Array:
        """For an executed grasp: the policy's likeliest mean, or with `refine` the critic's choice near it."""
        network = self._network
        assert network is not None
        frame = crops.facing(grasp[None], self._centroid)
        heads: Heads = network(self._maps, frame)
        weights, means, stds = (values[0].double().numpy() for values in heads[2:])
        if not refine:
            return _allowed(crops.relative(decode(frame, means[[weights.argmax()]])[0], grasp), strokes)

        def score(aims: Array) -> Array:
            possible = crops.aim_of(grasp, _allowed(crops.relative(aims, grasp), strokes))
            logits = network.judge(self._maps, frame.repeat(len(aims), axis=0), heads, possible)
            return (logits + _TRUST * heads.log_density(encode(frame, aims))).double().numpy()

        chosen = self._rng.choice(len(weights), SAMPLES, p=np.exp(weights) / np.exp(weights).sum())
        aims = decode(frame, self._rng.normal(means[chosen], stds[chosen] / 2))
        return _allowed(crops.relative(cross_entropy_search(aims, score, _AIM_SPREAD, self._rng), grasp), strokes)


def _allowed(starts: Array, strokes: Places) -> Array:
    """The nearest starts that the task's rules allow: inside the box, and not too close to the target."""
    allowed = strokes.place(strokes.action(starts))
    allowed[..., :2] *= np.maximum(1, (PEG_DISTANCE + 1e-4) / np.linalg.norm(allowed[..., :2], axis=-1, keepdims=True))
    return allowed


class TogPolicy(Policy):
    """TOG-Net, or one of the paper's ablations of it. The same observation always gets the same deterministic action.

    Args:
        env: A tool task.
        network: For that task.
        grasp: `"task"` for the best Q_G · Q_T|G, `"stable"` for the best Q_G, or `"antipodal"` for any.
        stroke: `"refined"` by the critic, the policy's `"mean"`, or `"random"`.
    """

    def __init__(
        self, env: gym.Env[Any, Any], network: TogNet, grasp: GraspChoice = "task", stroke: StrokeChoice = "refined"
    ) -> None:
        super().__init__(env)
        assert isinstance(env.unwrapped, ToolEnv)
        self.network, self._grasp, self._stroke = network, grasp, stroke
        self._strokes, self._rng = env.unwrapped.strokes, np.random.default_rng(0)

    @classmethod
    def load(
        cls, env: gym.Env[Any, Any], path: Path, grasp: GraspChoice = "task", stroke: StrokeChoice = "refined"
    ) -> Self:
        """Reads the file that `TogNet.save` wrote."""
        return cls(env, TogNet.load(env.get_wrapper_attr("job"), path), grasp, stroke)

    @one_thread()
    def _act(
        self, batch: Observation, state: State, starts: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        actions = []
        for depth, grasp, (grasped,) in zip(batch["depth"], batch["grasp"], batch["stage"], strict=True):
            planner = Planner(
                self.network, depth.astype(np.float32), np.random.default_rng(0) if deterministic else self._rng
            )
            if not grasped:
                *position, yaw = planner.grasp(self._grasp)
                # A half turn gives the same grasp, so this takes the one that turns a real wrist least.
                actions.append(GRASPS.action([*position, wrap(2 * yaw) / 2]))
            elif self._stroke == "random":
                actions.append(self._rng.uniform(-1, 1, 4))
            else:
                stroke = planner.stroke(grasp.astype(float), self._strokes, refine=self._stroke == "refined")
                actions.append(self._strokes.action(stroke))
        return np.array(actions), None
