"""Whether a connector env has the plug, the scenes and the camera that a policy was trained for."""

from collections.abc import Iterator, Mapping
from typing import Any

from twincell.agents.connector import camera
from twincell.agents.connector.wide.policy import MemoryPolicy
from twincell.agents.environments import Env
from twincell.agents.policy import Policy
from twincell.envs.connector.generator import random_settings
from twincell.envs.connector.spec import parse_connector
from twincell.envs.ranges import preset_of
from twincell.envs.registration import STATE

_SAME_PLUG = 5e-5  # m between two outlines: half of the least clearance without a chamfer


def mismatches(env: Env, policy: Policy | None, trained: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    """For `Task.mismatches`: each way in which a policy was trained unlike the env, and the remedy."""
    now = env.unwrapped.spec.kwargs if env.unwrapped.spec else {}
    if trained is not None and (then := trained["keywords"]).get("observation") != STATE:
        own, wanted = then.get("connector", "power"), now.get("connector", "power")
        if not _covers(own, wanted):
            yield (
                f"for the connector {_name(own)}, not {_name(wanted)}",
                "give the --connector that it was trained with, use the shipped policy, or train one for this plug",
            )
        has_memory = isinstance(policy, MemoryPolicy)
        if not has_memory and preset_of(now.get("randomize")) == "wide" != preset_of(then.get("randomize")):
            yield "with the camera in its usual place", 'leave out randomize="wide", or use the shipped policy'
    if policy:
        yield from camera.mismatches(env, policy, trained)


def _covers(trained: Any, wanted: Any) -> bool:
    """Whether a policy for one `connector` keyword knows the other's plug. Clearance and depth do not matter."""
    if random_settings(trained) is not None or random_settings(wanted) is not None:
        return random_settings(trained) is not None
    return bool(parse_connector(trained).plug.hausdorff_distance(parse_connector(wanted).plug) < _SAME_PLUG)


def _name(keyword: Any) -> str:
    if random_settings(keyword) is not None:
        return "random"
    connector = parse_connector(keyword)
    return f"{connector.shape} ({1000 * connector.width:.3g} × {1000 * connector.height:.3g} mm)"
