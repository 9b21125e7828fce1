"""What users stored with each release still opens and resumes; and a run goes on only with what it began with."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import minari
import pytest
import trimesh

from twincell import agents
from twincell.agents import inputs, shards
from twincell.agents.fruit import training as fruit_training
from twincell.agents.run import open_run, read_table
from twincell.agents.tasks import evaluate
from twincell.encoders import AssemblyFeatures, storage
from twincell.envs import InputError
from twincell.envs.images.captures import Captures, Mark
from twincell.envs.recording import read_with_ticks
from twincell.real_robot import load_cell
from twincell.real_robot.log.replay import read_log

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))
since_inputs = pytest.mark.parametrize("repeat", ARCHIVES[1:], indirect=True, ids=lambda path: path.name)
since_methods = pytest.mark.parametrize("repeat", ARCHIVES[2:], indirect=True, ids=lambda path: path.name)
once = pytest.mark.parametrize("repeat", ARCHIVES[:1], indirect=True, ids=lambda path: path.name)
CONNECTOR = "suite/runs/default-0"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def repeat(request, tmp_path, tmp_path_factory, monkeypatch):
    """Unpacks a release's files, and gives a function that repeats the call that made a folder."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setattr("twincell.agents.connector.training.has_converged", lambda env, policy: False)
    calls = {out: (function, env_id, options) for function, env_id, out, options in read("calls.json")}

    def repeat(out, **settings):
        function, env_id, options = calls[out]
        if settings:
            options = {**options, "settings": options["settings"] | settings}
        getattr(agents, function)(env_id, out, workers=1, **options)

    return repeat


def read(path):
    return json.loads(Path(path).read_bytes())


def test_files_open(repeat):
    cell = load_cell("cell.toml")
    assert (cell.tool.payload, cell.tools.edge, cell.control_limits().speed) == (1.2, 0.48, 0.04)
    captures = Captures("frames")
    assert captures.frame("000000").depth[60, 80] == pytest.approx(0.75, abs=0.002)
    assert captures.marks("000000")[0] == Mark(u=80, v=60, good=True, angle=0.3, depth=0.04)
    assert shards.read([Path("hammer-trials")])["grasp"].shape == (2, 4)
    assert read("suite/results.json")["format"] == storage.FORMAT
    with open_run(Path("suite"), {"suite": "quick"}):
        pass


@since_inputs
def test_a_recording_opens_and_takes_more_episodes(repeat):
    list(evaluate("ToolSweep-v0", "random", episodes=1, seed=1, image_size=32, record=Path("recording")))
    old, new = minari.MinariDataset("recording/data")
    assert old.observations["depth"].shape[1:] == (32, 32) and old.infos["_layout"][0] and len(new)


@since_inputs
def test_a_recording_trains_bc(repeat):
    options = {"method": "bc", "progress": False}
    agents.train("ConnectorSearch-v0", "cloned", settings={"demos": "demos", "updates": 300, "lasso": 0}, **options)
    policy = agents.load_policy(gym.make("ConnectorSearch-v0"), "cloned")
    for episode in minari.MinariDataset(Path("demos/data").absolute()):
        seen = {key: rows[:-1] for key, rows in episode.observations.items()}
        assert policy.predict(seen)[0] == pytest.approx(episode.actions, abs=0.1)
    with pytest.raises(InputError, match="recording holds only failures"):
        agents.train("ToolSweep-v0", "refused", settings={"demos": "recording"}, image_size=32, **options)


def test_weights_run(repeat):
    assert all(episode.success for episode in evaluate("ConnectorSearch-v0", "shipped.safetensors", episodes=3))
    assert AssemblyFeatures(gym.make("ConnectorSearch-v0"), CONNECTOR).observation_space.shape == (6,)
    for env_id, out in [("ConnectorSearch-v0", CONNECTOR), ("ToolSweep-v0", "sweep"), ("FruitGrasp-v0", "fruit")]:
        with gym.make(env_id) as env:
            assert agents.load_policy(env, out).predict(env.reset(seed=0)[0])[0] in env.action_space
    for env_id, out in [("ToolHammer-v0", "sweep"), ("ConnectorSearch-v0", "fruit"), ("FruitGrasp-v0", CONNECTOR)]:
        with pytest.raises(InputError, match=rf"{out}/policy.safetensors holds '.*', where '.*' is needed"):
            agents.load_policy(gym.make(env_id), out)


@pytest.mark.parametrize(
    ("out", "unfinished"),
    [
        (CONNECTOR, ["checkpoint", "series"]),
        ("sweep", ["round-02/weights", "round-02/shard-000001"]),
        ("fruit", ["round-01/weights"]),
        ("marked", ["round-01/weights"]),
        ("hammer-trials", ["shard-000000"]),
    ],
)
def test_an_interrupted_run_resumes(repeat, out, unfinished):
    paths = [Path(out, f"{name}.safetensors") for name in unfinished]
    for path in paths:
        path.unlink()
    kept = {path: path.read_bytes() for path in Path(out).glob("*/*.safetensors") if out != "marked"}
    config = read(f"{out}/run.json")["config"]
    repeat(out)
    assert all(path.exists() for path in paths) and all(path.read_bytes() == kept[path] for path in kept)
    assert config.items() <= read(f"{out}/run.json")["config"].items()


def test_a_finished_run_goes_on_from_its_checkpoint(repeat):
    (first,) = read_table(Path(CONNECTOR), "metrics")
    repeat(CONNECTOR, episodes=2)
    rows = read_table(Path(CONNECTOR), "metrics")
    assert len(rows) == 2 and rows[0] == first


@since_methods
@pytest.mark.parametrize(
    ("out", "more"),
    [("ppo", {"steps": 16}), ("sac", {"steps": 16}), ("hil", {"steps": 20}), ("wide", {"episodes": 2})],
)
def test_a_methods_run_goes_on_from_its_checkpoint(repeat, out, more):
    earlier, weights = read_table(Path(out), "metrics"), Path(out, "policy.safetensors").read_bytes()
    repeat(out, **more)
    rows = read_table(Path(out), "metrics")
    assert len(rows) > len(earlier) > 0 and rows[: len(earlier)] == earlier
    assert Path(out, "policy.safetensors").read_bytes() != weights


@since_methods
def test_every_methods_policy_runs_and_a_log_and_a_recordings_ticks_open(repeat):
    for env_id, outs in {"Pendulum-v1": ["ppo", "sac", "bc", "hil"], "ConnectorSearch-v0": ["wide"]}.items():
        env = gym.make(env_id)
        for out in outs:
            assert agents.load_policy(env, out).predict(env.reset(seed=0)[0])[0] in env.action_space
    assert load_cell("cell.toml").contact.stiffness == 40000
    (log,) = Path("logs").iterdir()
    assert [fields["wrench"][2] for topic, _, fields in read_log(log) if topic == "/tick"] == [7, 7, 7]
    assert {"/event", "/step", "/image/image"} < {topic for topic, _, _ in read_log(log)}
    for episode, _, ticks in read_with_ticks(Path("demos")):
        assert ticks["step"].max() == len(episode) - 1


@once
def test_a_run_keeps_its_settings_when_a_release_changes_the_recipe(repeat, monkeypatch, capsys):
    class Newer(fruit_training.Recipe):
        novelty: int = 1

    monkeypatch.setattr(fruit_training, "DEFAULT", fruit_training.DEFAULT._replace(recipe=Newer(batch=7, novelty=2)))
    repeat("fruit")
    config, said = read("fruit/run.json")["config"], capsys.readouterr().err
    assert (config["batch"], config["novelty"]) == (64, 1) and "batch = 64" in said
    with pytest.raises(InputError, match="batch = 64, not 7"):
        repeat("fruit", batch=7)


@pytest.mark.parametrize(
    ("out", "name", "change", "message"),
    [
        ("hammer-trials", "bar.stl", lambda data: b"another header" + data[14:], "the mesh bar.stl"),
        (
            "fruit",
            "fruit-trials/shard-000000.safetensors",
            lambda _: Path("marked/round-01/shard-000000.safetensors").read_bytes(),
            "the data in fruit-trials",
        ),
        ("marked", "frames/000000-color.png", lambda _: Path("frames/000000-depth.png").read_bytes(), "a marked frame"),
        ("marked", "frames/intrinsics.json", lambda data: data.replace(b"150.0", b"160.0"), "the marks' camera"),
        ("marked", "frames/000000-marks.json", lambda data: data.replace(b"0.04", b"0.03"), "the labels"),
    ],
)
@since_inputs
def test_a_changed_input_is_refused_until_it_is_restored(repeat, out, name, change, message):
    original = Path(name).read_bytes()
    Path(name).write_bytes(change(original))
    with pytest.raises(InputError, match=f"{message} ha(s|ve) changed"):
        repeat(out)
    Path(name).write_bytes(original)
    repeat(out)


@once
def test_a_mesh_that_changes_during_a_run_is_refused(repeat, monkeypatch):
    def save(*arguments, save=storage.save):
        save(*arguments)
        Path("bar.stl").write_bytes(b"another header" + Path("bar.stl").read_bytes()[14:])

    monkeypatch.setattr(shards, "TRIALS", 1)
    monkeypatch.setattr(storage, "save", save)
    with pytest.raises(InputError, match=r"bar\.stl has changed"):
        agents.collect("ToolHammer-v0", "more", trials=2, workers=1, objects=["bar.stl"])
    assert len(shards.Trials([Path("more")])) == 1


@once
def test_a_meshs_material_is_an_input(repeat):
    Path("bar.obj").write_text("mtllib bar.mtl\nusemtl a\n" + trimesh.load("bar.stl").export(file_type="obj"))
    Path("bar.mtl").write_text("newmtl a\nKd 1 0 0\n")
    gym.make("ToolHammer-v0", objects=["bar.obj"])
    began = inputs.digests({"objects": ["bar.obj"]})
    Path("bar.mtl").write_text("newmtl a\nKd 0 1 0\n")
    with pytest.raises(InputError, match=r"bar\.mtl, beside bar\.obj, has changed"):
        inputs.refuse_changed(Path("run"), began, inputs.digests({"objects": ["bar.obj"]}))


@once
def test_a_rehearsal_does_not_resume_on_the_robot(repeat):
    cell = load_cell("cell.toml")
    config = read(f"{CONNECTOR}/run.json")["config"] | {"on_a_robot": True}
    with open_run(Path("rehearsal"), config, inputs=inputs.digests({"cell": SimpleNamespace(kind="virtual")})):
        pass
    with pytest.raises(InputError, match="on a virtual cell, not a physical one"):
        agents.train("ConnectorSearch-v0", "rehearsal", cell=cell)
