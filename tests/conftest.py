"""What the tests of the pages share: a browser, and frames to label."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from twincell.agents.tests.labelling import write_frames


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    # Playwright itself turns off the browser's background networking.
    options = {"executable_path": program, "args": ["--disable-gpu", "--disable-quic"]}
    with playwright.sync_playwright() as driver, closing(driver.chromium.launch(**options)) as browser:
        yield browser


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("frames"))


@pytest.fixture
def folder(frames, tmp_path):
    return Path(shutil.copytree(frames, tmp_path / "<b>my frames"))
