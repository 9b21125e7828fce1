"""How often a virtual cell's own verdict on a trial is the true one."""

from collections import Counter
from collections.abc import Sequence

FAULT = "fault"  # the failure of a trial that the cell did not finish


def report(trials: Sequence[tuple[str | None, bool]], noun: str) -> str:
    """Sums up trials, each of which is its failure as sensed, or None, and whether it truly succeeded."""
    judged = Counter((not sensed, true) for sensed, true in trials if sensed != FAULT)
    return (
        f"{judged[True, True]} of {len(trials)} {noun} succeeded, both as sensed and in truth\n"
        f"{len(trials) - judged.total()} ended in a fault\n"
        f"of {judged[True, True] + judged[False, True]} true successes, {judged[True, True]} were sensed as such\n"
        f"of {judged[False, False] + judged[True, False]} true failures, {judged[False, False]} were sensed as such\n"
        f"failures as sensed: {dict(Counter(sensed for sensed, _ in trials if sensed))}"
    )
