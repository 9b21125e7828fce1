"""The commands and the wheel, as users meet them."""

import ast
import configparser
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import minari
import pytest

from twincell.agents import load_policy
from twincell.agents.connector.collection import assembly
from twincell.cli.builtin_tasks import object_keywords
from twincell.cli.main import main
from twincell.encoders import storage
from twincell.envs.connector.env import ConnectorSearchEnv
from twincell.envs.errors import ProtectiveStop

ROOT = Path(__file__).parents[1]
PACKAGES = ["envs", "encoders", "agents", "real_robot", "benchmarks", "cli"]
ID = "ConnectorSearch-v0"
TWINCELL = Path(sys.executable).with_name("twincell")


def run(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def twincell(monkeypatch, tmp_path):
    """Runs the command in this process, and returns its exit status or its error."""
    monkeypatch.chdir(tmp_path)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["twincell", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return call


def test_eval_prints_json_alone_and_films_and_records_every_step(tmp_path):
    video, demos = tmp_path / "new folder" / "clip é.MP4", tmp_path / "my demos é"
    result = json.loads(run(TWINCELL, "eval", ID, "--episodes", 2, "--json", "--video", video, "--record", demos))
    assert (result["episodes"], result["success_rate"]) == (2, 1.0) and result["ci95"][1] == 1.0
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] == 2 * (result["mean_steps"] + 1)
    assert list(video.parent.iterdir()) == [video]
    assert minari.MinariDataset(demos / "data").total_steps == 2 * result["mean_steps"]


def test_a_time_limit_that_is_the_policys_own_is_reported(twincell, capsys):
    line = f"eval {ID} --policy spiral --episodes 1"
    limit = load_policy(gym.make(ID), "spiral").max_steps
    assert not twincell(line) and f"own time limit of {limit} steps" in capsys.readouterr().out
    assert not twincell(f"{line} --env max_episode_steps=50") and "time limit" not in capsys.readouterr().out


def test_a_seed_is_not_recorded_twice(twincell):
    line = f"eval {ID} --policy spiral --episodes 2 --record demos"
    assert not twincell(line)
    assert "go on with --seed 2" in twincell(f"{line} --seed 1")
    assert not twincell(f"{line} --seed 2") and not twincell(line.replace("spiral", "random"))
    assert minari.MinariDataset("demos/data").total_episodes == 6


def test_a_video_that_could_not_be_finished_is_an_error(tmp_path):
    # Without -B, Python would keep bytecode that the limit had cut short.
    limited = ["bash", "-c", 'ulimit -f 8; exec "$@"', "-", sys.executable, "-B", TWINCELL, "eval", ID]
    limited += ["--episodes", "1", "--video", "a.mp4"]
    result = subprocess.run(limited, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert result.returncode == 1 and "could not finish the video" in result.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize("line", [["train", ID, "--out", __file__], ["eval", ID, "--env", "colour=red"]])
def test_nothing_but_the_error_is_printed(line):
    result = subprocess.run([TWINCELL, *line], capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and not result.stdout and len(result.stderr.splitlines()) == 1


def test_eval_takes_another_connector(twincell, capsys):
    # With this much clearance, every start is already over the hole.
    assert not twincell(
        f"eval {ID} --policy random --episodes 5 --json --connector width=.005,height=.005,clearance=.002"
    )
    assert json.loads(capsys.readouterr().out)["mean_steps"] == 1


@pytest.mark.parametrize("command", ["train", "collect", "eval"])
def test_a_usage_line_ends_with_the_env(twincell, capsys, command):
    assert not twincell(f"{command} --help")
    assert capsys.readouterr().out.splitlines()[0].rstrip("}").endswith("ENV")


def test_objects_may_be_listed_in_any_way():
    first, second = {"file": "/a, b.STL", "mass": "0.6", "head": ["1", "-2", "3"]}, {"file": "/c=d.obj"}
    text = "/a, b.STL,mass=0.6,head=1:-2:3"
    for options, arguments in ([text, "/c=d.obj"], None), ([text], ["/c=d.obj"]), ([f"{text}, /c=d.obj"], None):
        assert object_keywords("ToolSweep-v0", options, arguments) == {"objects": [first, second]}


@pytest.mark.parametrize("finished", [0, 2])
@pytest.mark.parametrize(
    ("error", "cause"), [(KeyboardInterrupt(), "Ctrl-C"), (ProtectiveStop("it hit"), "ProtectiveStop: it hit")]
)
def test_an_eval_that_is_cut_short_says_so_and_has_no_rate(twincell, monkeypatch, capsys, error, cause, finished):
    reset = ConnectorSearchEnv.reset

    def interrupted(env, *, seed=None, options=None):
        if seed == finished:
            raise error
        return reset(env, seed=seed, options=options)

    monkeypatch.setattr(ConnectorSearchEnv, "reset", interrupted)
    assert twincell(f"eval {ID} --json") == (130 if cause == "Ctrl-C" else f"error: {cause}")
    result = json.loads(capsys.readouterr().out)
    partial = result.pop("partial")
    assert result == {"complete": False, "episodes_asked": 100, "episodes": finished, "cause": cause}
    assert partial["successes"] == 2 if finished else partial is None
    assert twincell(f"eval {ID}")
    assert capsys.readouterr().out.startswith(f"CUT SHORT after {finished} of 100 episodes, by {cause}")


def test_eval_lists_the_seeds_that_fail(twincell, capsys):
    def result(options):
        assert not twincell(f"eval {ID} --policy random --connector usb-c {options}")
        return capsys.readouterr().out

    whole = json.loads(result("--json --seed 5 --episodes 8"))
    alone = [seed for seed in range(5, 13) if not json.loads(result(f"--json --seed {seed} --episodes 1"))["successes"]]
    assert whole["complete"] and whole["failed_seeds"] == alone and 0 < len(alone) < 8
    assert f"failed seeds: {str(alone)[1:-1]}" in result("--seed 5 --episodes 8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval Connector", "ConnectorSearch-v0"),
        (f"eval {ID} --episodes 0", "episodes must be"),
        (f"eval {ID} --episodes ten", "'--episodes'"),
        (f"eval {ID} --policy absent", "absent is neither"),
        (f"eval {ID} --policy taken.mp4", "taken.mp4 is damaged"),
        (f"eval {ID} --video clip.txt", "'.mp4'"),
        (f"eval {ID} --video taken.mp4", "already exists"),
        (f"eval {ID} --record taken.mp4", "other than a recording"),
        (f"eval {ID} --cell absent.toml", "absent.toml"),
        (f"eval {ID} --connector usb", "must look like"),
        (f"train {ID} --out run --connector width=12,height=4.5", "width must be from"),
        (f"train {ID}", "--out"),
        (f"train {ID} --out run --method dqn", "'afe'"),
        (f"train {ID} --out run --set episodes", "episodes = ''"),
        (f"train {ID} --out taken.mp4", "other than a run"),
        (f"eval {ID} stray", "unexpected argument, stray"),
        (f"eval {ID} --objects a.obj", "takes --connector"),
        ("eval ToolSweep-v0 --objects taken.mp4", "taken.mp4 is not a mesh"),
        ("eval FruitGrasp-v0 --objects a.obj,mass=68", "mass = 68 kg"),
        ("train ToolHammer-v0 --out run --objects taken.mp4,mass=1", "taken.mp4 is not a mesh"),
        ("train FruitGrasp-v0 --out run --labels absent", "no folder absent"),
        (f"eval {ID} --env colour=red", "no keyword 'colour'; it has"),
        (f"eval {ID} --env image_size", "--env must look like"),
        (f"eval {ID} --env image_size=[1", "--env must look like"),
        (f"eval {ID} --env image_size=2", "image_size must be"),
        (f"eval {ID} --policy absent.py:Mine", "there is no file"),
        (f"eval {ID} --policy math:pi", "must be a class or a function"),
        (f"eval {ID} --policy builtins:str", "has no predict"),
        ("eval CartPole-v1", "no shipped policy"),
        ("eval CartPole-v1 --policy random --split test", "no keyword 'split'"),
        ("eval CartPole-v1 --policy .", "is no policy for CartPole-v1"),
        ("eval absent.py:Mine-v0", "there is no file"),
        ("train CartPole-v1 --out run --method sac", "use --method ppo"),
        ("train Pendulum-v1 --out run --env gravity=1", "it has render_mode, g"),
        (f"train {ID} --out run --set data=absent", "holds no shards or recording"),
        ("label .", "has no frames"),
        ("benchmark slow", "'quick'"),
    ],
)
def test_a_mistake_ends_in_one_line_and_harms_nothing(twincell, tmp_path, line, message):
    (tmp_path / "taken.mp4").write_text("mine")
    error = twincell(line)
    assert error.startswith("error: ") and message in error and "\n" not in error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_train_logs_to_wandb_and_collects_the_same_data_on_any_number_of_workers(tmp_path):
    settings = {"image_latents": 0, "assemblies": 75, "series_steps": 2, "episodes": 1, "updates": 1}
    options = [f"--set={name}={value}" for name, value in settings.items()]
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    out = tmp_path / "run"
    run(TWINCELL, "train", ID, "--out", out, "--workers", 2, "--wandb", *options, env=os.environ | offline)

    (log,) = out.glob("wandb/offline-run-*/*.wandb")
    assert b"metrics/critic_loss" in log.read_bytes() and b"series/latent_std" in log.read_bytes()

    here = assembly(gym.make(ID), 50, seed=0)["series"]
    there = storage.load(out / "data/assemblies-000050.safetensors", "assemblies").arrays["series"]
    assert (there[: len(here)] == here).all()


def test_help_and_the_envs_load_no_heavy_library():
    script = "import sys, twincell.cli.main, twincell.envs; print({'torch', 'pybullet', 'numba'} & set(sys.modules))"
    assert run(sys.executable, "-c", script) == "set()\n"
    assert "SUITE" in run(sys.executable, "-m", "benchmarks.run", "--help", cwd=ROOT).upper()


def test_the_wheel_holds_every_module_and_asset(tmp_path):
    source, skipped = tmp_path / "source", shutil.ignore_patterns("tests", "__pycache__")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=skipped)
    expected = {f"twincell/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        assert sum(file.file_size for file in wheel.infolist() if file.filename.endswith(".safetensors")) < 20e6


def test_the_core_install_asks_for_all_that_is_imported_and_no_more():
    extras = {"wandb", "ray", "minari", "pyarrow", "psutil", "mitsuba", "drjit", "pygame", "pyspacemouse", "easyhid"}
    nodes = [
        node
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        if path.parent.name != "tests"
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - extras - {"twincell"}
    providers, setup = packages_distributions(), configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    required = re.findall(r"(?m)^[\w-]+", setup["options"]["install_requires"])
    assert {providers[module][0].lower().replace("_", "-") for module in modules} == set(required)
