"""What the learned connector policies have in common."""

from collections.abc import Iterator
from typing import Any

from twincell.agents.policy import Keywords, Policy
from twincell.encoders.image import LEAST_SIZE
from twincell.envs.connector.generator import random_settings
from twincell.envs.connector.spec import parse_connector

_SAME_PLUG = 5e-5  # m between two outlines: half of the least clearance without a chamfer


class ConnectorPolicy(Policy):
    """Knows which plugs it was trained for."""

    least_image_size = LEAST_SIZE

    def mismatches(self, trained: Keywords | None, now: Keywords) -> Iterator[tuple[str, str]]:
        if trained is None:
            return
        own, wanted = trained.get("connector", "power"), now.get("connector", "power")
        if not _covers(own, wanted):
            yield (
                f"for the connector {_name(own)}, not {_name(wanted)}",
                "give the --connector that it was trained with, use the shipped policy, or train one for this plug",
            )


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
