"""The speed suite: every interface at its usual size and at ten times that, and other simulators in the same run."""

import math
import sys
from collections import defaultdict
from functools import partial
from typing import Any

from pydantic import Field

from twincell.benchmarks.profile import profiles
from twincell.benchmarks.report.page import Report, Table
from twincell.benchmarks.report.words import introduce
from twincell.benchmarks.speed import batched, peers, probes
from twincell.benchmarks.speed.probes import COMMAND, Sizes
from twincell.benchmarks.speed.step_rate import BATCH, KEYWORDS
from twincell.benchmarks.suite import Count, Results, Suite, Words
from twincell.benchmarks.work import Plan, Work
from twincell.envs import checks
from twincell.envs.registration import TASKS

_REPLAYS = 60  # trials
_HELPS = ("", "train", "collect", "eval", "detect", "label", "benchmark", "cell")
_OPTIONS = {
    "batch": f", {BATCH} batched",
    "wide": " in wide scenes",
    "state": " from state",
    "continuous": ", continuous",
}
_GROUPS = {
    "calls": ("Envs and shipped policies", "CPU time a call. Steps take the policy's actions."),
    "baselines": ("Baselines", "CPU time to choose an episode's first action."),
    "wrappers": ("Wrappers", "CPU time a random step, with resets, at the usual pixels and ten times as many."),
    "vectors": ("Vector envs", "Wall time for each env's random step, with two envs, by pixels."),
    "meshes": ("Mesh import", "CPU time. The first load decomposes the shape, and the second reads the cache."),
    "first reset": ("Import, make and first reset", "Wall time in a new process, once compiled."),
    "commands": ("Commands", "Wall time."),
    "collection": ("Collection", "Wall time of `twincell collect`, with its start, by trials."),
}


class Speed(Suite):
    """Its wall times need an idle machine."""

    title = "Speed of the simulator, beside others and by size"
    alone = True

    seconds: float = Field(1.0, ge=0, le=1000)  # of each timing
    scale: float = Field(1.0, gt=0, le=100)  # on the numbers of trials and triangles
    rounds: Count = 3  # turns that we and the peers take, and runs of a short command
    groups: Words = Field([])  # the keys of `results.json` to measure; by default all

    def plan(self) -> Plan:
        plan: dict[str, Any] = {
            group: {name: [partial(_measure, probe) for probe in sizes] for name, sizes in named.items()}
            for group, named in self._probes().items()
        }
        ours = {name: (subject, "steps") for each in profiles().values() for name, subject in each.rates.items()}
        plan["rates"] = partial(peers.rates, {**ours, **peers.PEERS}, self.rounds, self.seconds)
        for group in self.groups:
            checks.choice("each of the groups", group, plan)
        return {group: plan[group] for group in self.groups or plan}

    def _probes(self) -> dict[str, dict[str, list[Work]]]:
        """By group and name: a probe at the usual size, and where there is such a thing, at ten times that."""
        found, sizes = defaultdict[str, dict[str, list[Work]]](dict), Sizes(self.seconds, self.scale)
        for words in ([*name.split(), "--help"] for name in _HELPS):
            found["commands"][f"twincell {' '.join(words)}"] = [
                partial(probes.wall_time, [*COMMAND, *words], self.rounds)
            ]
        for env_id, profile in profiles().items():
            pixels = [{}, {"image_size": round(profile.image_size * math.sqrt(10))}]
            script = [
                sys.executable,
                "-P",
                "-c",
                f"import gymnasium, twincell.envs; gymnasium.make({env_id!r}).reset()",
            ]
            words = ["eval", env_id, "--episodes", "1"]
            found["calls"][f"{env_id}, by pixels"] = [
                partial(probes.env_calls, env_id, size, {}, self.seconds) for size in pixels
            ]
            found["vectors"][env_id] = [partial(probes.vector_envs, env_id, size, self.seconds) for size in pixels]
            found["baselines"][env_id] = [partial(probes.policies, env_id)]
            found["first reset"][env_id] = [partial(probes.wall_time, script, self.rounds)]
            found["commands"][f"twincell {' '.join(words)}"] = [partial(probes.wall_time, [*COMMAND, *words], 1)]
            if TASKS[env_id].vector_env:
                found["threads"][env_id] = [partial(batched.threads, env_id, self.rounds, self.seconds)]
                found["memory"][env_id] = [partial(batched.memory, env_id, sizes.scaled(1024))]
            for subject in profile.rates.values():
                keywords = KEYWORDS.get(_scenes(subject).partition(":")[2], {})
                length = partial(batched.step_length, env_id, keywords, sizes.scaled(20))
                found["step lengths"][_scenes(subject)] = [length]
            if TASKS[env_id].trials:
                replay = partial(probes.replay, env_id, sizes.scaled(_REPLAYS / profile.attempts))
                found["replay"][env_id] = [replay]
                found["replay"][f"{env_id} with shortcuts"] = [partial(replay, shortcuts=True)]
            for group, named in profile.probes(sizes).items():
                found[group] |= named
        return found

    def opening(self, results: Results) -> str:
        return (
            "twincell's interfaces were timed on this machine, one at a time, and where they have a size, at ten "
            "times the usual one too. A peer is another CPU simulator, which takes turns with twincell in the same "
            "run, so that their ratio depends little on the machine."
        )

    def report(self, results: Results) -> Report:
        rates = results.get("rates", {})
        theirs = {peers.title(name): _peer_row(name, rate) for name, rate in rates.items() if name in peers.PEERS}
        headline = _headline(results)
        method = (
            "On one core, with resets, and with images unless from state. The peers simulate whole arms in other "
            "scenes, in steps of other lengths, and each row is beside the fastest. They draw no shadows, "
            "reflections, multisampling or sky, except EnvPool, which has no such settings."
        )
        return {
            **({"Beside other simulators": [headline, method, Table("Peer", theirs)]} if headline.rows else {}),
            **{title: [text, _by_size(results[group])] for group, (title, text) in _GROUPS.items() if group in results},
            **introduce(dict.fromkeys(profiles(), (None,))),
        }


def _measure(probe: Work) -> dict[str, Any]:
    seconds, peak = probes.apart(probe)
    return {"seconds": seconds, "peak_bytes": peak}


def _scenes(subject: str) -> str:
    """One of our subjects, without the options that leave its episodes as they are."""
    _, env_id, *options = subject.split(":")
    return ":".join([env_id, *(option for option in options if option in ("wide", "continuous"))])


def _simulated(peer: str, rate: float) -> float:
    """A peer's simulated seconds a CPU second; 0 unless it is timed by its steps."""
    subject, unit = peers.PEERS[peer]
    return rate * peers.STEP_LENGTHS[subject.split(":")[1]] if unit == "steps" else 0.0


def _peer_row(peer: str, rate: float | str) -> dict[str, str]:
    if isinstance(rate, str):
        return {"A CPU second": rate}
    simulated = _simulated(peer, rate)
    return {"A CPU second": f"{rate:,.2f}", **({"Simulated seconds": f"{simulated:,.1f}"} if simulated else {})}


def _headline(results: Results) -> Table:
    timed = {name: rate for name, rate in results.get("rates", {}).items() if not isinstance(rate, str)}

    def beside(ours: float, unit: str, others: Results = timed) -> dict[str, str]:
        rivals = {name: rate for name, rate in others.items() if name.endswith(unit)}
        if not rivals:
            return {"Ours": f"{ours:,.1f}", "Beside": "no peer was timed"}
        name, rate = max(rivals.items(), key=lambda rival: rival[1])
        rival = peers.title(name).partition(",")[0] if name in peers.PEERS else name
        return {"Ours": f"{ours:,.1f}", "Beside": f"{rate:,.2f}, by {rival}", "Ratio": f"{ours / rate:.1f}×"}

    rows = {}
    for name, subject in ((name, subject) for each in profiles().values() for name, subject in each.rates.items()):
        if name in timed:
            _, env_id, *options = subject.split(":")
            title = "".join([env_id, *(_OPTIONS.get(option, f" through {option}") for option in options)])
            unit = "states" if "state" in options else "steps"
            rows[f"{title}: steps"] = beside(timed[name], unit)
            if length := results.get("step lengths", {}).get(_scenes(subject)):
                theirs = {peer: _simulated(peer, rate) for peer, rate in timed.items() if peer in peers.PEERS}
                rows[f"{title}: simulated seconds"] = beside(
                    timed[name] * length[0]["seconds"]["simulated"], unit, theirs
                )
    for env_id, (each,) in results.get("threads", {}).items():
        one, two = (1 / seconds for seconds in each["seconds"].values())
        rows[f"{env_id}{_OPTIONS['batch']}: steps a second of wall time on two threads"] = {
            "Ours": f"{two:,.0f}",
            "Beside": f"one thread: {one:,.0f}",
            "Ratio": f"{two / one:.2f}×",
        }
    for env_id, (each,) in results.get("memory", {}).items():
        size = each["seconds"]
        rows[f"{env_id}, {size['envs']:,} batched: memory"] = {"Ours": f"{size['bytes'] / 1e6:.2f} MB an env"}
    for env_id, (each,) in results.get("frames", {}).items():
        for key, name in ("env", f"{env_id}: 640×480 frames"), ("whole", f"{env_id}: the same, all redrawn"):
            ours, bullet = 1 / each["seconds"][key], {"PyBullet's own frames": 1 / each["seconds"]["pybullet"]}
            rows |= {name: beside(ours, "frames"), f"{name}, on one scene": beside(ours, "frames", bullet)}
    for name, (each,) in results.get("replay", {}).items():
        rows[f"{name}: trials, replayed"] = beside(1 / each["seconds"]["trial"], "attempts")
    if "collection" in results:
        one, two = (sizes[-1]["seconds"]["wall"] for sizes in results["collection"].values())
        rows["Collection on two workers"] = {
            "Ours": f"{two:.0f} s in all",
            "Beside": f"one worker: {one:.0f} s",
            "Ratio": f"{one / two:.2f}×",
        }
    return Table("A CPU second", rows)


def _by_size(group: Results) -> Table:
    rows = {}
    for name, sizes in group.items():
        for call in sizes[0]["seconds"]:
            usual, *large = (size["seconds"][call] for size in sizes)
            rows[name if call == "wall" else f"{name}: {call}"] = {
                "Time": _duration(usual),
                **(
                    {"At ten times the size": _duration(large[0]), "Growth": f"{large[0] / usual:.1f}×"}
                    if large
                    else {}
                ),
                "Peak MB": " and ".join(f"{size['peak_bytes'] / 1e6:,.0f}" for size in sizes),
            }
    return Table("", rows)


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{1000 * seconds:.3g} ms"
