"""Refuses a policy in an env that it was not trained for, where it would run and quietly do badly."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from twincell.agents.dataset import is_recording
from twincell.agents.environments import Env
from twincell.agents.policy import Policy
from twincell.agents.run import policy_trained_on, recorded_config
from twincell.encoders import storage
from twincell.envs.errors import InputError
from twincell.envs.files import as_json
from twincell.envs.objects import cache
from twincell.envs.ranges import preset_of
from twincell.envs.registration import STATE, resolve, task_of
from twincell.envs.task import kind_of

Keywords = Mapping[str, Any]


def refuse_mismatch(env: Env, policy: Policy, path: Path) -> None:
    """Compares the keywords that `gym.make` gave an env with those that a policy's file was trained with."""
    if (spec := env.unwrapped.spec) is None:
        return
    task, trained = task_of(env), policy_trained_on(path)
    found = list(_mismatches(policy, spec.kwargs, trained))
    if task.mismatches:
        found += resolve(task.mismatches)(env, policy, trained)
    if (own := storage.read_header(path)["description"].get("env")) not in (None, task.id):
        found.insert(0, (f"for {own}", "name that env, or train a policy for this one"))
    for difference, remedy in found:
        raise InputError(
            f"{path} was trained {difference}; {remedy}. To try it anyway, add --transfer, or transfer=True in Python"
        )


def refuse_other_demonstrations(env: Env, folder: Path) -> None:
    """A cloned policy passes for one of the env in which it is trained, so its episodes must be of a like env."""
    if is_recording(folder):
        from twincell.envs.recording import describe_recording  # it needs an extra

        made = describe_recording(folder)
    else:
        made = recorded_config(folder)
    if made and (mismatches := task_of(env).mismatches):
        for difference, _ in resolve(mismatches)(env, None, {"keywords": made.get("keywords") or {}}):
            raise InputError(f"{folder} was recorded {difference}; train with the keywords that it was recorded with")


def _mismatches(policy: Policy, now: Keywords, trained: Keywords | None) -> Iterator[tuple[str, str]]:
    """How the policy was trained unlike the env, and the remedy."""
    then, least = trained["keywords"] if trained else {}, policy.least_image_size
    size, own = as_json(now.get("image_size")), then.get("image_size")
    if least and size != own and any(each and np.min(each) < least for each in (size, own)):
        if own and np.min(own) < least:
            yield f"at image_size={own}, and suits no other", "give the env that size, or train a policy at this one"
        yield f"on larger images than image_size={size}", f"use {least} or more, or train a policy at this size"
    if trained is None or trained["adapted"] or kind_of(now.get("cell")) != "simulated":
        return
    if preset_of(now.get("randomize", True)) and now.get("cell") is None:
        if trained["on_a_robot"]:
            yield "on a cell, and knows that cell's look alone", "add its --cell, or train a policy in simulation"
        if not preset_of(then.get("randomize", True)) and then.get("observation") != STATE:
            yield "with randomize=False, and knows one look alone", "give the env that too, or train without it"
    if (usual := policy.usual_objects) and (then.get("objects") or then.get("kinds")):
        kinds, meshes = _kinds(then, usual), cache.digests(now.get("objects"))
        unknown = sorted(_kinds(now, usual) - kinds)
        # Runs from before 0.3.0 kept no digests of their meshes.
        unknown += [name for name, digest in meshes.items() if trained["inputs"] and digest not in trained["inputs"]]
        if unknown and not kinds.issuperset(usual):
            yield (
                f"on its own objects or kinds alone, and not on {unknown[0].rstrip(',')}",
                "give the env the same ones, use the shipped policy, or train one on these",
            )


def _kinds(keywords: Keywords, usual: tuple[str, ...]) -> set[str]:
    """The generated objects that an env draws from."""
    return set(keywords.get("kinds") or ([] if keywords.get("objects") else usual))
