"""Bad settings, diverged weights, damaged files and unsuitable policies are refused, and each remedy works."""

import re
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
import trimesh

from twincell.agents import collect, inputs, load_policy, train
from twincell.agents.connector.sac import Learner
from twincell.agents.fruit import training as fruit_training
from twincell.agents.run import POLICY_FILE, open_run, read_table
from twincell.agents.shipped import shipped_file
from twincell.agents.tasks import evaluate
from twincell.agents.tools import training as tool_training
from twincell.agents.training import find_method
from twincell.encoders import AssemblyFeatures, storage
from twincell.envs import ENV_IDS, InputError
from twincell.envs.connector.spec import CATALOGUE

CONNECTOR, SWEEP, FRUIT = "ConnectorSearch-v0", "ToolSweep-v0", "FruitGrasp-v0"
KINDS = {CONNECTOR: f"{CONNECTOR} policy", SWEEP: "sweep TOG-Net", FRUIT: "grasp detector"}
TINY = {
    CONNECTOR: {"images": 20, "assemblies": 2, "image_steps": 3, "series_steps": 3, "episodes": 3, "updates": 3},
    SWEEP: {"rounds": 2, "trials": 4, "shard": 2, "epochs": 1},
    FRUIT: {"rounds": 2, "trials": 4, "shard": 2, "epochs": 1, "early_epochs": 1, "centring_epochs": 0},
}


def tiny(env_id, out, settings=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("twincell.agents.connector.training.has_converged", lambda env, policy: False)
        train(env_id, out, settings=TINY[env_id] | (settings or {}), workers=1, progress=False, **options)


@pytest.fixture(scope="module")
def copy_of(tmp_path_factory):
    """Gives a new copy of a finished run of a task."""
    runs = tmp_path_factory.mktemp("runs")

    def copy(env_id):
        if not (runs / env_id).exists():
            tiny(env_id, runs / env_id)
        return shutil.copytree(runs / env_id, tmp_path_factory.mktemp("copy") / "run")

    return copy


def same_weights(first, second, env_id):
    a, b = (storage.load(folder / POLICY_FILE, KINDS[env_id]).arrays for folder in (first, second))
    return all(np.array_equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize(
    ("env_id", "method"), [*((each, "default") for each in ENV_IDS), (SWEEP, "ppo"), (SWEEP, "sac")]
)
def test_every_number_in_a_recipe_has_a_bound(env_id, method, tmp_path):
    fields = type(find_method(gym.make(env_id), method)[1].recipe).model_fields
    numbers = [name for name, field in fields.items() if re.search(r"\b(int|float)\b", str(field.annotation))]
    assert len(numbers) >= 7
    for name in numbers:
        for value, bound in [("1000000000000", "less"), ("-1", "greater")]:
            with pytest.raises(InputError, match=rf"{name} = '{value}'.* {bound} than (or equal to )?\d"):
                train(env_id, tmp_path / "run", method=method, settings={name: value})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("env_id", KINDS)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e20])
def test_diverged_weights_are_neither_saved_nor_loaded(env_id, value, tmp_path, monkeypatch):
    path = shutil.copy(shipped_file(env_id), tmp_path / POLICY_FILE)
    arrays, description = storage.load(path, kind := storage.read_header(path)["kind"])
    arrays[next(name for name in arrays if name.endswith("bias"))][0] = value
    with pytest.raises(InputError, match="diverged"):
        storage.save(path, kind, arrays, description)
    assert path.read_bytes() == shipped_file(env_id).read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(storage, "_has_diverged", lambda *_: False)  # as 0.3.0 saved
        storage.save(path, kind, arrays, description)
    with pytest.raises(InputError, match="NaN or huge weights"):
        load_policy(gym.make(env_id), path)


@pytest.mark.parametrize(("env_id", "trainer"), [(SWEEP, tool_training), (FRUIT, fruit_training)])
@pytest.mark.parametrize("factor", [np.nan, 5.0])
def test_a_round_that_diverges_leaves_the_last_policy(copy_of, env_id, trainer, factor, monkeypatch):
    @torch.no_grad()
    def fit(network, *_, **__):
        for parameter in network.parameters():
            parameter *= factor

    run = copy_of(env_id)
    (last := run / "round-02/weights.safetensors").unlink()
    monkeypatch.setattr(trainer, "fit", fit)
    with pytest.raises(InputError, match="round 2 diverged"):
        tiny(env_id, run)
    assert not last.exists() and len(read_table(run, "metrics")) == 1
    load_policy(gym.make(env_id), run)


def test_a_resume_that_fails_leaves_the_last_rounds_policy(copy_of):
    run = copy_of(SWEEP)
    (run / "round-02/weights.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match="round-02"):
        tiny(SWEEP, run)
    assert same_weights(run, copy_of(SWEEP), SWEEP) and [row["round"] for row in read_table(run, "metrics")] == [1, 2]


def test_sac_that_diverges_leaves_the_last_policy_and_checkpoint(copy_of, monkeypatch):
    def update(learner, *_):
        learner.actor.mean.bias.data[0] = np.nan
        return {}

    run = copy_of(CONNECTOR)
    before = {path: path.read_bytes() for path in run.glob("*.safetensors")}
    monkeypatch.setattr(Learner, "update", update)
    with pytest.raises(InputError, match="diverged"):
        tiny(CONNECTOR, run, {"episodes": 4})
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(
    ("env_id", "name", "unfinished"),
    [
        *((CONNECTOR, name, None) for name in ("episodes/00002", "checkpoint", "image", "series")),
        (CONNECTOR, "data/images-000000", "image"),
        (SWEEP, "round-01/shard-000001", "round-02/weights"),
        (SWEEP, "round-01/weights", None),
        (FRUIT, "round-01/shard-000000", "round-02/weights"),
    ],
)
def test_deleting_a_damaged_file_and_repeating_the_command_gives_the_same_run(copy_of, env_id, name, unfinished):
    run = copy_of(env_id)
    if unfinished:
        (run / f"{unfinished}.safetensors").unlink()
    (path := run / f"{name}.safetensors").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{name}.safetensors is damaged.*delete it and repeat"):
        tiny(env_id, run)
    path.unlink()
    tiny(env_id, run)
    assert path.exists() and same_weights(run, copy_of(env_id), env_id)


def test_a_damaged_file_of_another_run_is_made_again_by_that_runs_command(copy_of, tmp_path):
    for env_id, name, setting in [(SWEEP, "round-02/shard-000000", "data"), (CONNECTOR, "image", "encoders")]:
        source = copy_of(env_id)
        whole = (path := source / f"{name}.safetensors").read_bytes()
        path.write_bytes(whole[:9])
        with pytest.raises(InputError, match=f"{path} is damaged.*repeat the command that made it"):
            tiny(env_id, tmp_path / env_id, {setting: str(source)})
        path.unlink()
        tiny(env_id, source)
        tiny(env_id, tmp_path / env_id, {setting: str(source)})
        assert path.read_bytes() == whole


def test_nobody_is_told_to_delete_a_file_that_no_command_makes(tmp_path):
    (tmp_path / "mine.safetensors").write_text("mine")
    with pytest.raises(InputError, match="restore it from a copy") as error:
        load_policy(gym.make(CONNECTOR), tmp_path / "mine.safetensors")
    assert "delete it" not in str(error.value)


def test_a_policy_keeps_to_its_plug_wherever_its_file_goes(copy_of, tmp_path):
    run = copy_of(CONNECTOR)
    moved = shutil.copy(run / POLICY_FILE, tmp_path / "moved.safetensors")
    tiny(CONNECTOR, tmp_path / "tuned", {"episodes": 1, "fine_tune": str(run)}, method="fine-tune", connector="usb-c")
    for source, own, other in [
        (run, "power", "usb-c"),
        (moved, "power", "random"),
        (tmp_path / "tuned", "usb-c", "power"),
    ]:
        with pytest.raises(InputError, match=f"for the connector {own} .*, not {other}.*--connector"):
            load_policy(gym.make(CONNECTOR, connector=other), source)
        load_policy(gym.make(CONNECTOR, connector=replace(CATALOGUE[own], clearance=0.001)), source)
        assert list(evaluate(CONNECTOR, source, episodes=1, connector=other, transfer=True))


def test_a_method_for_any_env_keeps_to_its_plug_unless_it_sees_the_state(tmp_path):
    for observation in {}, {"observation": "state"}:
        out = tmp_path / str(len(observation))
        train(CONNECTOR, out, method="sac", settings={"steps": 4}, env_kwargs=observation, progress=False)
        load_policy(gym.make(CONNECTOR, **observation), out)
    with pytest.raises(InputError, match=r"for the connector power .*, not usb-c"):
        load_policy(gym.make(CONNECTOR, connector="usb-c"), tmp_path / "0")
    load_policy(gym.make(CONNECTOR, observation="state", connector="usb-c"), tmp_path / "1")


@pytest.mark.parametrize("store", ["recording", "shards"])
def test_a_cloned_policy_is_for_the_plug_of_its_demonstrations(store, tmp_path):
    demos, out = tmp_path / "demos", tmp_path / "run"
    if store == "recording":
        list(evaluate(CONNECTOR, episodes=2, record=demos, connector="usb-c"))
    else:
        collect(CONNECTOR, demos, trials=2, policy=shipped_file(CONNECTOR), workers=1, connector="usb-c")
    options = {"method": "bc", "settings": {"demos": demos, "updates": 2}, "progress": False}
    with pytest.raises(InputError, match=r"demos was recorded for the connector usb-c .*, not power"):
        train(CONNECTOR, out, **options)
    train(CONNECTOR, out, connector="usb-c", **options)
    load_policy(gym.make(CONNECTOR, connector="usb-c"), out)
    with pytest.raises(InputError, match="not power"):
        load_policy(gym.make(CONNECTOR), out)


@pytest.mark.parametrize(
    ("env_id", "trained", "suits", "refused", "message"),
    [
        (CONNECTOR, {"connector": CATALOGUE["hdmi"]}, {"connector": "hdmi"}, {}, "connector hdmi"),
        (CONNECTOR, {"connector": "random"}, {"connector": "hdmi", "image_size": 32}, {"image_size": 16}, "32 or more"),
        (CONNECTOR, {"image_size": 16}, {"image_size": 16}, {}, "at image_size=16"),
        (CONNECTOR, {"randomize": False}, {"randomize": False}, {}, "randomize=False"),
        (SWEEP, {"objects": ["a.stl"]}, {"objects": ["./a.stl"]}, {}, "not on generated tools"),
        (SWEEP, {"objects": ["a.stl"]}, {"objects": ["a.stl"]}, {"objects": ["b.stl"]}, "not on the mesh b.stl"),
        (SWEEP, {"randomize": False}, {"objects": ["b.stl"], "image_size": 32, "randomize": False}, {}, "one look"),
        (FRUIT, {"kinds": ["banana"]}, {"kinds": ("banana",)}, {}, "its own objects or kinds"),
        (FRUIT, {"image_size": (24, 32)}, {"image_size": (24, 32)}, {}, r"image_size=\[24, 32\]"),
    ],
)
def test_a_run_folder_says_what_its_policy_suits(env_id, trained, suits, refused, message, tmp_path, monkeypatch):
    """Its policy's file does not, like those that 0.3.0 stored."""
    monkeypatch.chdir(tmp_path)
    for name, length in {"a.stl": 0.25, "b.stl": 0.3}.items():
        trimesh.creation.box((length, 0.03, 0.02)).export(name)
    gym.make(env_id, **trained)
    with open_run(tmp_path / "run", {"keywords": trained}, inputs=inputs.digests(trained)):
        arrays, description = storage.load(path := shipped_file(env_id), kind := storage.read_header(path)["kind"])
        storage.save(tmp_path / "run" / POLICY_FILE, kind, arrays, description | {"trained_on": None})
    load_policy(gym.make(env_id, **suits), "run")
    with pytest.raises(InputError, match=message):
        load_policy(gym.make(env_id, **refused), "run")


@pytest.mark.parametrize(("env_id", "source", "size"), [(CONNECTOR, None, 16), (FRUIT, "mse", 32), (FRUIT, None, 24)])
def test_shipped_weights_refuse_too_small_an_image(env_id, source, size):
    with pytest.raises(InputError, match=rf"image_size={size}; use \d+ or more"):
        load_policy(env := gym.make(env_id, image_size=size), source)
    load_policy(env, "random")
    if env_id == CONNECTOR:
        with pytest.raises(InputError, match="image_size=32 or more"):
            AssemblyFeatures(env)
