"""The speed suite at a tiny size. It checks what is reported, and never how fast."""

import sys
from dataclasses import replace

from twincell.benchmarks.profile import profiles
from twincell.benchmarks.speed import peers, probes, suite


def test_the_suite_reports_every_interface_and_says_which_peers_are_absent(run_suite, monkeypatch, tmp_path):
    connector, _, hammer, fruit = profiles().values()
    # A table of fruit takes long, so only its frames are timed.
    hammer = replace(hammer, rates={}, probes=lambda sizes: {"frames": fruit.probes(sizes)["frames"]})
    tasks = {"ConnectorSearch-v0": connector, "ToolHammer-v0": hammer}
    monkeypatch.setattr(suite, "profiles", lambda: tasks)
    for name in ("features", "batch", "batch features", "batch wide"):
        monkeypatch.delitem(connector.rates, name)
    monkeypatch.setattr(peers, "PEERS_FOLDER", tmp_path)
    monkeypatch.setattr(probes, "apart", lambda probe: (probe(), probes.peak_bytes()))
    # These start dozens of processes.
    idle = probes.wall_time((sys.executable, "-c", ""), 1)
    for name in ("wall_time", "vector_envs"):
        monkeypatch.setattr(probes, name, lambda *_: idle)
    monkeypatch.setattr(probes, "policies", lambda env_id, real=probes.policies: real("ConnectorSearch-v0"))
    results, page = run_suite("speed", seconds=0, scale=0.01, rounds=1)

    usual, large = results["calls"]["ConnectorSearch-v0, by pixels"]
    assert usual["seconds"].keys() == large["seconds"].keys() == {"make", "reset", "step", "policy", "render"}
    assert results["baselines"]["ConnectorSearch-v0"][0]["seconds"].keys() == {"random", "spiral"}
    assert [each["seconds"]["trials"] for (each,) in results["replay"].values()] == [1, 1]
    assert page.count("scripts/install-peers") == 11 and page.count("no peer was timed") == 8
    assert 0.15 < results["step lengths"]["ConnectorSearch-v0"][0]["seconds"]["simulated"] < 0.25
    assert all(text in page for text in ("64 batched from state: simulated seconds", "on two threads", "MB an env"))


def test_the_timer_runs_and_says_when_the_peer_is_absent(monkeypatch, tmp_path):
    monkeypatch.setattr(peers, "PEERS_FOLDER", tmp_path)
    rates = peers.compare("ConnectorSearch-v0", rounds=1, seconds=0.0)
    assert rates["steps_per_second"] > 0 and rates["ratio"] is None
    assert "scripts/install-peers" in peers.describe(rates)
