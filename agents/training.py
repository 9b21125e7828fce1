"""`twincell train`: checks what is asked for, opens the run folder, and hands it to the method."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gymnasium import spaces

from twincell.agents import inputs
from twincell.agents.environments import Env, make_env
from twincell.agents.method import Method
from twincell.agents.parallel import worker_count
from twincell.agents.run import open_run, recorded_config, recorded_settings
from twincell.encoders.device import choose_device
from twincell.envs import checks
from twincell.envs.errors import InputError
from twincell.envs.registration import find_task, resolve, task_of
from twincell.envs.task import SimulatedCell
from twincell.envs.teleoperation import InputDevice, Intervention

_FOR_ANY_ENV = {name: f"twincell.agents.methods.{name}:{name.upper()}_METHOD" for name in ("ppo", "sac", "bc", "hil")}


def train(
    env_id: str,
    out: str | os.PathLike[str],
    *,
    method: str = "default",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    cell: object = None,
    workers: int | None = None,
    progress: bool = True,
    wandb: bool = False,
    device: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    input_device: InputDevice | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> None:
    """Trains a policy in the folder `out`, or resumes the run that the same call started there.

    Args:
        env_id: An id, `module:Id` or `file.py:Id`.
        out: The run folder, which `load_policy` then takes.
        method: `ppo`, `sac`, `bc`, `hil`, or one of the task's own. Unless it has a `default`, that is `sac` for
            continuous actions and `ppo` for others.
        seed: In simulation, on a CPU, it fixes the result.
        settings: Values that replace the recipe's. For the others, a run that resumes keeps its own.
        cell: A real cell to train on, from `twincell.real_robot.load_cell`; or a `SimulatedCell`.
        workers: Processes that collect data in simulation; by default one a core.
        progress: Whether to show progress bars.
        wandb: Whether to log to Weights & Biases as well.
        device: Torch's name for where networks are fitted; by default a CUDA GPU if there is one, or else the CPU.
        labels: A folder from `twincell label`, for a task that learns from one. The default method then fine-tunes.
        input_device: For `hil`, that through which a person takes over. It is left open.
        env_kwargs: Keywords of the env whose names clash with this function's.
        keywords: For the env, such as `image_size`.
    """
    checks.whole_number("seed", seed, 0, 2**32 - 1)
    workers, keywords, settings = worker_count(workers), {**keywords, **(env_kwargs or {})}, dict(settings or {})
    cell = keywords.pop("cell", cell)
    on_a_robot = cell.trains_as_a_robot if isinstance(cell, SimulatedCell) else cell is not None
    with make_env(env_id, {**keywords, "cell": cell}) as env:
        method, chosen = find_method(env, method, labels is not None)
        if (other := chosen.substitute(env, settings)) and recorded_config(Path(out)).get("method") != method:
            method, chosen = find_method(env, other)
        settings |= {} if labels is None else {"labels": labels}
        kind = {"env": find_task(env_id).id, "method": method, "seed": seed, "on_a_robot": on_a_robot}
        usual = {**dict(chosen.recipe), **chosen.tuned(env), **(chosen.on_a_robot if on_a_robot else {})}
        assumed = {name: field.default for name, field in type(chosen.recipe).model_fields.items()}
        recorded = recorded_settings(Path(out), kind, assumed)
        kept = {name: value for name, value in recorded.items() if name not in settings and value != usual[name]}
        recipe = chosen.recipe.changed({**usual, **kept, **settings})
        recipe.check(env)
        if input_device and not chosen.takes_over:
            raise InputError(f"a person can take over only under --method hil, not {method}; leave out the device")
        driven = Intervention(env, input_device) if input_device else env
        config = {**kind, **recipe.model_dump(), "keywords": keywords or None}
        if isinstance(cell, SimulatedCell) and not on_a_robot:
            config["simulator"] = asdict(cell)
        if config.get("labels"):
            # The labels make the run, wherever their folder is.
            config["labels"] = inputs.labels_digest(config["labels"])
        digests, device = inputs.of_env(env) | inputs.digests(dict(recipe)), choose_device(device)
        with open_run(
            Path(out), config, inputs=digests, assumed=assumed, progress=progress, wandb=wandb, device=device
        ) as run:
            if kept:
                run.say(f"Resuming with the run's own {', '.join(f'{name} = {kept[name]}' for name in kept)}.")
            chosen.train(run, driven, recipe, seed, None if on_a_robot else workers)


def find_method(env: Env, name: str, has_labels: bool = False) -> tuple[str, Method]:
    """The method that a name stands for, with its own name. It is checked to suit the env."""
    task = task_of(env)
    methods = {**_FOR_ANY_ENV, **task.methods}
    if name == "default" and has_labels and "fine-tune" in methods:
        name = "fine-tune"
    elif name == "default" and name not in methods:
        name = "sac" if isinstance(env.action_space, spaces.Box) else "ppo"
    checks.choice("method", name, methods)
    if not isinstance(method := resolve(methods[name]), Method):
        raise InputError(f"the method {name} of {task.id} must be a twincell.agents.method.Method")
    if has_labels and "labels" not in type(method.recipe).model_fields:
        raise InputError(f"the method {name} of {task.id} does not train on labels; leave out --labels")
    method.check(env)
    return name, method
