"""The labelling page in a real browser: it saves the labels that a user means, no others, and loses none."""

import json
import math
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest

from twincell.agents.tests.labelling import ABOVE, BAR, CUBE, NAME, TOWER, serving, write_frames
from twincell.envs.files import write_file
from twincell.envs.fruit.spec import fold
from twincell.envs.fruit.table_map import TableMap
from twincell.envs.geometry import invert, look_at, moved
from twincell.envs.images.captures import Captures, Mark
from twincell.envs.robots.cameras import D435

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

REAL = Path(os.environ["TWINCELL_TEST_DATA"], "rgbd")
FIRST, TABLE, HOLE = "000000", (100, 400), (620, 240)


def pixel_of(point, pose=ABOVE, intrinsics=D435):
    return tuple(intrinsics.project(moved(np.array(point, float), invert(pose))).round().astype(int).tolist())


MIDDLE = pixel_of(BAR)
GOOD = Mark(u=MIDDLE[0], v=MIDDLE[1], good=True, angle=0.0, depth=0.04)


def bad(u, v):
    return Mark(u=u, v=v, good=False)


class Tab:
    """The page on a folder, driven in the pixels of its frames."""

    def __init__(self, page, folder, url):
        self.page, self.mouse, self.captures = page, page.mouse, Captures(folder)
        page.goto(url)
        self.ready()

    def ready(self):
        self.page.wait_for_selector("#view[aria-busy=false]")
        self._box = self.page.locator("#view").bounding_box()

    def at(self, u, v):
        box, width, height = self._box, self.captures.intrinsics.width, self.captures.intrinsics.height
        scale = min(box["width"] / width, box["height"] / height)
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        return x + (u - (width - 1) / 2) * scale, y + (v - (height - 1) / 2) * scale

    def point(self, pixel):
        self.mouse.move(*self.at(*pixel))

    def click(self, pixel, button="left", **options):
        self.mouse.click(*self.at(*pixel), button=button, **options)

    def drag(self, start, end, release=True):
        self.point(start)
        self.mouse.down()
        self.point(end)
        if release:
            self.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def scroll(self, *events, ago):
        """Wheel events, each (pixel, options), 16 ms apart by their own clock, from `ago` seconds before the page's."""
        events = [dict(zip(("clientX", "clientY"), self.at(*pixel), strict=True)) | each for pixel, each in events]
        script = """(view, [events, ago]) => events.map((options, index) => {
            const event = new WheelEvent("wheel", { ...options, cancelable: true });
            Object.defineProperty(event, "timeStamp", { value: 16 * index - 1000 * ago });
            return !view.dispatchEvent(event);
        })"""
        return self.page.eval_on_selector("#view", script, [events, ago])

    def shows(self, id, text):
        expect(self.page.locator(f"#{id}")).to_contain_text(text)

    def saved(self, name=FIRST):
        self.shows("status", "Saved")
        return self.captures.marks(name)


@pytest.fixture(scope="module")
def browser(chromium):
    # What a 1280×720 window holds at 150% zoom.
    return chromium.new_context(viewport={"width": 853, "height": 480})


@pytest.fixture
def command():
    """Closing it stops the server."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def open_tab(browser, command):
    """Opens a tab on a folder, and starts its server the first time."""
    urls, pages, errors = {}, [], []

    def open_tab(folder):
        if folder not in urls:
            urls[folder] = command.enter_context(serving(folder)).url
        # A new tab costs more than most tests, so the first is kept from one to the next.
        pages.append(browser.new_page() if pages or not browser.pages else browser.pages[0])
        return Tab(pages[-1], folder, urls[folder])

    def note(error):
        errors.append(error.error)

    browser.on("weberror", note)
    yield open_tab
    browser.remove_listener("weberror", note)
    for page in browser.pages:
        if page is not browser.pages[0] or page.inner_text("#status") != "Saved":
            page.close()
    assert not errors


def test_a_press_on_a_mark_selects_turns_or_flips_it(open_tab, folder):
    tab, (u, v) = open_tab(folder), MIDDLE
    assert tab.page.inner_text("h1") == str(folder) and NAME in tab.page.inner_text("nav")
    assert not tab.page.locator("img").count()
    tab.drag(MIDDLE, (u + 87, v + 50))
    (made,) = tab.saved()
    assert (made.u, made.v, made.good) == (u, v, True)
    assert made.angle == pytest.approx(math.radians(30), abs=0.02) and made.depth == pytest.approx(0.0435, abs=0.001)

    tab.press("Escape")
    tab.drag((u + 9, v), (u + 10, v + 2))  # a click by an unsteady hand
    tab.point(TABLE)
    tab.shows("reading", "Good: 30°")
    assert tab.saved() == [made]

    tab.drag((u - 3, v + 2), (u + 100, v))
    (turned,) = tab.saved()
    assert turned.angle == pytest.approx(0, abs=0.01) and turned.model_copy(update={"angle": made.angle}) == made

    tips = [pixel_of((0.062 * math.cos(angle), 0.062 * math.sin(angle), 0.0065)) for angle in np.radians([45, 65])]
    tab.click(tips[0])
    tab.click(tips[0], "right")
    assert tab.saved() == [turned]
    tab.drag(*tips)
    (turned,) = tab.saved()
    assert turned.angle == pytest.approx(math.radians(-20), abs=0.03) and turned.depth == made.depth

    # The keys stay with a mark whose drag ends on another.
    tab.click(TABLE, "right")
    tab.drag(MIDDLE, TABLE)
    tab.press("x")
    assert tab.saved() == [bad(*TABLE)]
    tab.press(*"zzz")

    tab.click((u + 2, v), "right")
    assert tab.saved() == [bad(u, v)]
    tab.drag(MIDDLE, (u + 50, v + 50))
    assert tab.saved() == [bad(u, v)]
    tab.click(MIDDLE, "right")
    assert tab.saved() == [turned]

    tab.press("x", "ArrowRight")
    tab.ready()
    tab.click(MIDDLE, click_count=2)
    tab.click(pixel_of(CUBE), "right", click_count=2)
    assert (tab.saved(), tab.saved(NAME)) == ([], [turned, bad(*pixel_of(CUBE))])
    tab.press(*["Control+z"] * 7)
    assert (tab.saved(), tab.saved(NAME)) == ([made], [])
    tab.page.click("#redo")
    assert tab.saved()[0].angle == pytest.approx(0, abs=0.01)


def test_slips_and_impossible_grasps_save_nothing(open_tab, folder):
    tab = open_tab(folder)
    for pixel, reason in (TABLE, "bare table"), (HOLE, "no depth"), (pixel_of(TOWER), "too tall"):
        tab.click(pixel)
        tab.shows("hint", reason)
    tab.click(MIDDLE, "middle")
    for interrupt in (
        lambda: tab.press("ArrowRight", "x", "Escape"),
        lambda: (tab.mouse.down(button="right"), tab.mouse.up(button="right")),
        lambda: tab.page.dispatch_event("#view", "pointercancel"),
    ):
        tab.drag(MIDDLE, TABLE, release=False)
        tab.shows("reading", "Good")
        interrupt()
        tab.mouse.up()
    assert tab.saved() == [] and not list(folder.glob("*marks*"))
    tab.click(TABLE, "right")
    tab.click(TABLE, "right")
    tab.shows("hint", "bare table")
    assert tab.saved() == [bad(*TABLE)]


def test_scrolling_changes_only_the_mark_under_the_pointer_and_is_one_step_to_undo(open_tab, folder):
    Captures(folder).save_marks(FIRST, [GOOD])
    tab, up = open_tab(folder), {"deltaY": -100}
    tab.click(MIDDLE)
    tab.point(TABLE)
    tab.press("ArrowUp", "ArrowUp", "ArrowDown")
    taken = tab.scroll((TABLE, up), *[(MIDDLE, up)] * 20, ago=4)  # it coasts on over the mark
    taken += tab.scroll((MIDDLE, up | {"ctrlKey": True}), ago=3)
    taken += tab.scroll((MIDDLE, up | {"deltaX": 200}), ago=2)
    assert not any(taken) and tab.saved() == [GOOD]

    assert all(tab.scroll(*[(MIDDLE, {"deltaY": -60})] * 30, ago=1))
    assert tab.saved()[0].depth == 0.03
    tab.press("z")
    assert tab.saved() == [GOOD] and tab.page.is_disabled("#undo")

    tab.point((MIDDLE[0] + 1, MIDDLE[1]))
    tab.mouse.wheel(0, -100)
    tab.shows("reading", "38 mm deep")
    tab.press(*["ArrowDown"] * 6, "q")
    (mark,) = tab.saved()
    assert mark.depth == pytest.approx(0.05 - 0.0045, abs=0.001) and mark.angle == pytest.approx(-0.0873, abs=0.001)


def test_the_reading_tells_what_each_finger_meets_and_stays_in_sight(open_tab, folder):
    for number in range(1, 30):
        for kind in "color", "depth":
            shutil.copy(folder / f"{FIRST}-{kind}.png", folder / f"{number:06}-{kind}.png")
    tab, (u, v) = open_tab(folder), pixel_of(CUBE)
    tab.page.get_by_role("button", name="000029").click()
    tab.ready()
    tab.drag((u, v), (u + 60, v))
    tab.shows("verdict", "A finger hits an object, with 64 mm still to go")
    tab.drag((u, v), (u + 60, v + 60))
    tab.shows("verdict", "All four fingers stop 6 mm clear")
    # Off the bar's middle, two tips pass it, and the fingers' leaning sides do not.
    tab.drag((MIDDLE[0], MIDDLE[1] + 4), (MIDDLE[0] + 60, MIDDLE[1] + 4))
    tab.shows("verdict", "2 fingers hit an object")
    tab.press("x")
    assert len(tab.saved("000029")) == 1
    # The frame is replaced by one with no readings under two of the fingers.
    depth = cv2.imread(str(folder / f"{FIRST}-depth.png"), cv2.IMREAD_UNCHANGED)
    depth[: MIDDLE[1] - 24, MIDDLE[0] - 50 : MIDDLE[0] + 50] = 0
    tab.click((u, v))
    tab.point(TABLE)
    tab.shows("reading", "Good")
    write_file(folder / "000029-depth.png", cv2.imencode(".png", depth)[1].tobytes(), overwrite=True)
    tab.shows("reading", "No label")
    tab.ready()
    tab.drag(MIDDLE, (MIDDLE[0] + 60, MIDDLE[1]))
    tab.page.click("#shallower", click_count=3)
    tab.shows("verdict", "2 fingers land where the camera cannot see")

    tab.page.locator("#guide dd").last.scroll_into_view_if_needed()
    for selector in "#reading", "#verdict", "#side", "#remove", "#status", "#view", "[aria-current=true]":
        expect(tab.page.locator(selector)).to_be_in_viewport(ratio=0.99)


def test_a_restart_loses_nothing_and_the_page_carries_on(open_tab, command, folder):
    tab = open_tab(folder)
    command.close()
    tab.press("ArrowRight")
    tab.shows("notice", "has stopped")
    assert tab.page.inner_text("#status") == "Stopped"
    command.enter_context(serving(folder))
    tab.ready()
    tab.click(TABLE, "right")
    assert tab.saved(NAME) == [bad(*TABLE)] and not tab.page.inner_text("#notice")

    tab.press("ArrowLeft")
    tab.ready()
    command.close()
    tab.click(HOLE, "right")
    tab.shows("notice", "Not saved")
    tab.page.close()
    command.enter_context(serving(folder))
    tab = open_tab(folder)
    tab.shows("totals", "0 good, 2 bad")
    assert tab.saved() == [bad(*HOLE)]
    tab.page.goto(tab.page.url.partition("#")[0])
    expect(tab.page.locator("[aria-current=true]")).to_contain_text(FIRST)


def test_two_tabs_share_their_marks_and_duplicate_none(open_tab, folder):
    Captures(folder).save_marks(FIRST, [GOOD])
    one, other = open_tab(folder), open_tab(folder)
    other.drag(MIDDLE, TABLE, release=False)
    one.click(MIDDLE, "right")
    one.click(TABLE, "right")
    other.shows("totals", "0 good, 2 bad")
    other.mouse.up()
    other.shows("hint", "another tab")
    assert other.saved() == one.saved() == [bad(*MIDDLE), bad(*TABLE)] and other.page.is_disabled("#undo")


def test_new_frames_appear_and_a_damaged_file_holds_up_only_its_own(open_tab, folder):
    tab, path = open_tab(folder), folder / f"{FIRST}-marks.json"
    tab.drag(MIDDLE, TABLE, release=False)
    path.write_text("{")
    tab.mouse.up()
    tab.shows("notice", f"{path} is damaged")
    for kind in "depth", "color":
        shutil.copy(folder / f"{FIRST}-{kind}.png", folder / f"new-{kind}.png")
    (folder / f"{NAME}-color.PNG").write_text("{")
    tab.page.get_by_role("button", name=NAME).click()
    tab.shows("placeholder", "damaged")
    tab.page.get_by_role("button", name="new").click()
    tab.ready()
    tab.click(TABLE, "right")
    tab.shows("status", "1 to save")
    assert Captures(folder).marks("new") == [bad(*TABLE)] and path.read_text() == "{"
    path.unlink()
    assert [(mark.u, mark.v) for mark in tab.saved()] == [MIDDLE] and not tab.page.inner_text("#notice")


def test_stacked_marks_are_flagged_and_can_be_told_apart_without_colour(open_tab, folder):
    on_table, on_cube = GOOD.model_copy(update={"u": 200, "v": 400, "depth": 0.0}), bad(*pixel_of(CUBE))
    Captures(folder).save_marks(FIRST, [GOOD, bad(*MIDDLE), on_table, on_cube])
    tab = open_tab(folder)
    tab.shows("notice", "on one spot")
    tab.shows("frames", "⚠")
    tab.point((200, 400))
    tab.shows("verdict", "bare table")
    tab.press("x")
    for reading in "Good", "Bad":
        tab.click(MIDDLE)
        tab.shows("reading", reading)
    tab.press("x")
    assert tab.saved() == [GOOD, on_cube] and not tab.page.inner_text("#notice")

    grey = cv2.imdecode(np.frombuffer(tab.page.screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
    # Each one's fill, just above its sign.
    light, dark = (grey[int(y - 3.5), int(x)] for x, y in (tab.at(mark.u, mark.v) for mark in (GOOD, on_cube)))
    assert light > dark + 80
    tab.press("z")
    assert set(tab.saved()) == {GOOD, on_cube, bad(*MIDDLE)}


def test_a_slanted_camera_saves_the_direction_on_the_table(open_tab, tmp_path):
    pose, intrinsics = look_at((0.35, -0.45, 0.6), (0, 0, 0), (0, 0, 1)), D435.resized(1280, 720)
    tab = open_tab(write_frames(tmp_path, pose, intrinsics))
    table = TableMap(*tab.captures.frame(FIRST), intrinsics)
    middle, *ends = (pixel_of(point, pose, intrinsics) for point in (BAR, (0.07, 0, 0.05), (0, 0.07, 0.05)))
    along = table.locate(*ends[0])[0] - table.locate(*middle)[0]
    for end in ends:
        tab.drag(middle, end)
        (mark,) = tab.saved()
        assert fold(table.locate(mark.u, mark.v, mark.angle)[1] - math.atan2(*along[::-1])) == pytest.approx(
            0, abs=0.03
        )


@pytest.mark.skipif(not REAL.is_dir(), reason="needs Berkeley AUTOLAB's frames, which are not ours to include")
@pytest.mark.parametrize(
    ("source", "focal", "scale", "on_object", "on_table"),
    [
        ("bin/depth_0.npy", 552.5, 1, (110, 238), (125, 150)),
        ("overhead/clutter_depth.npy", 525, 2, (824, 622), (340, 500)),
    ],
    ids=["516×386", "1280×960"],
)
def test_real_frames_of_other_sizes(open_tab, tmp_path, source, focal, scale, on_object, on_table):
    depth = np.load(REAL / source).squeeze().repeat(scale, 0).repeat(scale, 1)
    (height, width), focal = depth.shape, focal * scale
    camera = {"width": width, "height": height, "fx": focal, "fy": focal, "cx": width / 2 - 0.5, "cy": height / 2 - 0.5}
    (tmp_path / "intrinsics.json").write_text(json.dumps(camera | {"depth_unit": 0.001}))
    cv2.imwrite(str(tmp_path / f"{FIRST}-depth.png"), (depth * 1000).round().astype(np.uint16))
    cv2.imwrite(str(tmp_path / f"{FIRST}-color.png"), (depth * 200).clip(0, 255).astype(np.uint8))
    tab = open_tab(tmp_path)
    tab.click(on_table)
    tab.shows("hint", "bare table")
    tab.click(on_table, "right")
    tab.drag(on_object, (on_object[0] + 94, on_object[1] + 34))
    tab.click(on_object)
    missed, mark = tab.saved()
    assert (missed.u, missed.v) == pytest.approx(on_table, abs=scale + 1) and not missed.good
    assert (mark.u, mark.v) == on_object and mark.angle == pytest.approx(math.radians(20), abs=0.02)
    # Training's own height map puts the fingertips just above the table too.
    table = TableMap(*tab.captures.frame(FIRST), tab.captures.intrinsics)
    assert 0.002 < table.height_at(table.locate(mark.u, mark.v)[0]) - mark.depth < 0.015
