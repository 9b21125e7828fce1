"""`twincell replay`: the ticks that recordings hold for it, and its page in a real browser."""

import base64
import json
import re
import shutil
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pytest

from twincell.cli.main import main
from twincell.envs import InputError
from twincell.envs.control import PERIOD
from twincell.envs.recording import RecordEpisodes, read_with_ticks
from twincell.real_robot.log import page as pages
from twincell.real_robot.log import writer
from twincell.real_robot.log.images import compress
from twincell.real_robot.log.replay import replay

TEXT = "</script><img src=x onerror=alert(1)> {{ 7 * 7 }} 사과 &amp;"


def insert(env, seed):
    observation, info = env.reset(seed=seed)
    seen, ended = [observation], False
    while not ended:
        action = np.clip(-info["offset"] / env.unwrapped.full_step, -1, 1).astype(np.float32)
        observation, _, ended, _, info = env.step(action)
        seen.append(observation)
    return seen


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording") / "demos"
    with RecordEpisodes(gym.make("ConnectorSearch-v0"), folder, policy=TEXT) as env:
        insert(env, 0), insert(env, 1)
    return folder


@pytest.fixture
def log(tmp_path):
    """Four seconds, in which the tool sinks 1 mm a second, meets 55 N for one tick at 3 s, and has two images."""
    messages = [("/event", 0, {"kind": "request", "text": TEXT}), ("/event", 0, {"kind": "start", "text": ""})]
    for tick in range(501):
        now, force = tick * 8_000_000, -55 if tick == 375 else -5
        messages.append(("/tick", now, {"pose": [0, 0, -tick * 8e-6, 0, 0, 0], "wrench": [0, 0, force, 0, 0, 0]}))
        if tick in (0, 250):
            kind, data = compress(np.full((16 + tick // 25, 16 + tick // 25, 3), tick, np.uint8))
            messages.append((f"/image/{TEXT}", now, {"frame_id": TEXT, "format": kind, "data": data}))
    messages.append(("/event", now, {"kind": "fault", "text": "ForceFault: too hard"}))
    (folder := tmp_path / "logs" / "twincell-20300101-120000-abcdef").mkdir(parents=True)
    with (folder / "000000.mcap").open("wb") as file:
        writer.write_part(file, iter(messages), 10**5, {})
    return folder


@pytest.fixture(scope="module")
def browser(chromium):
    return SimpleNamespace(new_page=chromium.new_page, expect=pytest.importorskip("playwright.sync_api").expect)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a path. It may print nothing, and ask for nothing but itself."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 720}), []
    for event in "pageerror", "console", "dialog":
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))

    def show(path):
        page.goto(replay(path, tmp_path / f"{path.name}.html").as_uri())
        page.wait_for_selector("#overview[aria-valuenow]")
        return page

    yield show
    page.close()
    assert not problems


def chart(html, title):
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])
    found = next(chart for chart in data["charts"] if chart["title"] == title)
    return np.frombuffer(base64.b64decode(found["values"]), "<f4").reshape(-1, len(found["names"]))


def test_a_recording_holds_every_tick_and_changes_nothing(recording, tmp_path):
    episode, _, ticks = next(read_with_ticks(recording))
    with gym.make("ConnectorSearch-v0") as env:
        unrecorded = insert(env, 0)
    assert np.array_equal(episode.observations["wrench"], [each["wrench"] for each in unrecorded])
    assert np.allclose(np.diff(ticks["time"]), PERIOD)
    for step, history in enumerate(episode.observations["wrench"][1:]):
        wrenches = ticks["wrench"][ticks["step"] == step]
        start = np.abs(wrenches - history[0]).sum(1).argmin()
        assert np.allclose(wrenches[start : start + len(history)], history, atol=1e-5)
    # The insertion: its whole depth, and far more of its force than the observation has.
    last = ticks[ticks["step"] == len(episode) - 1]
    assert len(last) > 60 and np.ptp(last["pose"][:, 2]) > 0.007
    force = chart(replay(recording, tmp_path / "page.html").read_text(), "Force")
    assert np.allclose(force[: len(ticks), :3], ticks["wrench"][:, :3], atol=1e-5)
    assert len(list(minari.MinariDataset(recording / "data"))) == 2


def test_the_page_of_a_log(show, browser, log):
    page, expect = show(log.parent), browser.expect
    force, height = page.locator("section output").nth(3), page.locator("section output").nth(6)
    time, image = page.locator("#time"), page.locator("img")
    assert "Peak force 55.0 N" in page.inner_text("#facts")
    assert TEXT in page.inner_text("#events") and TEXT in page.inner_text("figcaption") and image.count() == 1
    expect(page.locator("[aria-current]")).to_contain_text("ForceFault: too hard")
    expect(image).to_have_js_property("naturalWidth", 26)
    # One tick of 55 N is drawn up to the top of its chart, three quarters of the way along.
    left, top = page.evaluate("""() => {
        const canvas = document.querySelector("canvas"), { width, height } = canvas;
        const { data } = canvas.getContext("2d").getImageData(80, 20, width - 120, height - 20);
        const at = data.findIndex((alpha, i) => i % 4 == 3 && alpha > 200 && data[i - 2] < 60) >> 2;
        return [(at % (width - 120) + 80 - 54) / (width - 62), Math.floor(at / (width - 120)) / height];
    }""")
    assert left == pytest.approx(0.75, abs=0.01) and top < 0.1

    page.get_by_text("Peak force", exact=True).click()
    expect(force).to_have_text("norm: 55.00")
    expect(height).to_have_text("z: -3.00")
    for key, shown in ("ArrowRight", 3.008), ("Shift+ArrowLeft", 2.928), ("Home", 0), ("ArrowDown", 4), ("Home", 0):
        page.keyboard.press(key)
        expect(time).to_have_text(f"{shown:.3f} s")
        expect(force).to_have_text("norm: 5.00")
    expect(image).to_have_js_property("naturalWidth", 16)

    box = page.locator("canvas").first.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 54 + 0.6125 * (box["width"] - 62), box["y"] + 50)
    page.mouse.up()
    expect(time).to_have_text(re.compile(r"^2\.4"))
    page.keyboard.press("+")
    page.mouse.click(box["x"] + 20, box["y"] + 50)
    expect(time).to_have_text(re.compile(r"^1\.2"))
    page.keyboard.press("Space")
    expect(time).to_have_text("4.000 s", timeout=30_000)
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_pages_of_recordings(show, recording, tmp_path):
    page = show(recording)
    assert page.locator("h2").all_inner_texts() == ["Force (N)", "Position (mm)", "Torque (N·m)"]
    assert page.inner_text("#events").count("success") == 2 and TEXT in page.inner_text("#events")

    # As 0.3.0 would have begun it, with this release's episode after.
    (shutil.copytree(recording, tmp_path / "mixed") / "data/0/_ticks.npy").unlink()
    assert {"Force (N)", "Position (mm)", "info/offset"} < set(show(tmp_path / "mixed").locator("h2").all_inner_texts())

    with tarfile.open(Path(__file__).parent / "released/0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, [each for each in archive if "./recording" in each.name], filter="data")
    page = show(tmp_path / "recording")
    assert "ToolSweep-v0" in page.inner_text("#facts") and "depth" in page.inner_text("figcaption")

    with RecordEpisodes(gym.make("FrozenLake-v1"), tmp_path / "lake") as env:
        env.reset(seed=0), env.step(0)
    assert show(tmp_path / "lake").locator("h2").all_inner_texts() == ["observation", "info/prob", "action", "reward"]


def test_a_long_log_keeps_its_peaks_and_its_last_image(monkeypatch):
    values = np.random.default_rng(0).normal(size=(50_000, 3))
    values[1000:1010] = np.nan
    spikes = np.arange(1011, 50_000, 2003)
    values[spikes, spikes % 3] = np.where(spikes % 2, 55, -55)
    rows = pages.thinned(values, 2000)
    assert len(rows) <= 2000 and {1000, *spikes, *range(49_000, 50_000)} <= set(rows)

    monkeypatch.setattr(pages, "_MOST_IMAGE_BYTES", 100_000)
    timeline = pages.Timeline("long")
    for index in range(2000):
        timeline.add_image("image", index, lambda index=index: ("png", f"<{index}>".ljust(1000, "A")))
    html = timeline.html()
    assert len(html) < 150_000 and "u003c1999" in html and "One image in 32 is shown" in html


def test_a_cut_log_is_shown_and_bad_input_gets_one_line(log, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = (log / "000000.mcap").read_bytes()
    Path("cut.mcap").write_bytes(content[: len(content) // 2])
    html = replay(Path("cut.mcap")).read_text()
    assert "cut.mcap is cut off" in html and 50 < len(chart(html, "Force")) < 500

    Path("newer.mcap").write_bytes(content.replace(b"format\x01\0\0\x001", b"format\x01\0\0\x002"))
    Path("text.mcap").write_text("no log")
    Path("empty").mkdir()
    (shutil.copytree(recording, tmp_path / "damaged") / "data/1/_ticks.npy").write_bytes(b"\x93NUMPY")
    for name, message in {
        "missing": "there is no missing",
        "newer.mcap": "has format 2",
        "text.mcap": "neither a twincell log nor a recording",
        "empty": "neither a twincell log nor a recording",
        "damaged": "is damaged",
    }.items():
        with pytest.raises(InputError, match=message):
            replay(Path(name))
    monkeypatch.setattr(sys, "argv", ["twincell", "replay", str(log), "--out", "cut.html"])
    with pytest.raises(SystemExit, match=r"^error: cut\.html already exists; .*$"):
        main()
    assert [path.read_text() for path in Path().glob("*.html")] == [html]
