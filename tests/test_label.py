"""`twincell label`: its files and its server. `test_label_page.py` tries its page in a browser."""

import errno
import http.client
import json
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from twincell.agents.fruit.labelling import open_labelling
from twincell.agents.tests.labelling import NAME, serving
from twincell.agents.training import train
from twincell.envs import InputError
from twincell.envs.images.captures import Captures, Mark
from twincell.envs.robots.cameras import D435
from twincell.real_robot.commissioning.capture import capture

GOOD, BAD = {"u": 320, "v": 240, "good": True, "angle": 0.3, "depth": 0.04}, {"u": 9, "v": 9, "good": False}
# Format 1, which later releases must open.
STORED = """{"format": 1, "marks": [
{"u":320,"v":240,"good":true,"angle":0.3,"depth":0.04},
{"u":9,"v":9,"good":false}
]}
"""


def ask(port, path, change=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST" if change else "GET", path, change and json.dumps(change), headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_stored_marks_open_and_are_written_the_same_way(folder):
    captures, path = Captures(folder), folder / "000000-marks.json"
    with pytest.raises(InputError, match="no good marks"):
        captures.marked()
    path.write_bytes(STORED.replace("\n", "\r\n").encode("utf-8-sig"))
    assert captures.marked() == {"000000": [Mark(**GOOD), Mark(**BAD)]} and captures.names == ["000000", NAME]
    captures.save_marks("000000", captures.marks("000000"))
    assert path.read_text() == STORED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("000000-marks.json", STORED[:50], "damaged"),
        ("000000-marks.json", STORED.replace("1", "2", 1), "upgrade twincell"),
        ("000000-marks.json", STORED.replace("0.04", "40"), "marks.0.depth"),
        ("000000-marks.json", STORED.replace("320", "640"), "outside 640×480"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_left_alone(folder, caplog, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        Captures(folder).marked()
    with serving(folder) as server:
        status, answer = ask(server.server_address[1], f"/{server.folder.key}/000000/marks", {"add": [BAD]})
    assert status == 500 and message in answer.decode() and message in caplog.text
    assert (folder / name).read_text() == text


def test_a_bad_calibration_is_refused_by_name(folder):
    (folder / "intrinsics.json").write_text('{"format": 1, "width": 640}')
    with pytest.raises(InputError, match=r"intrinsics\.json.*no fx"), open_labelling(folder):
        pass


@pytest.mark.parametrize("u", [320, 322])
def test_contradictory_marks_open_and_are_not_trained_on(folder, tmp_path, u):
    (folder / "000000-marks.json").write_text(STORED.replace('"u":9,"v":9', f'"u":{u},"v":240'))
    captures = Captures(folder)
    assert len(captures.marks("000000")) == 2
    with pytest.raises(InputError, match=rf"000000-marks\.json: a good mark at \(320, 240\) and a bad one at \({u}, "):
        train("FruitGrasp-v0", tmp_path / "run", labels=folder, progress=False)
    assert not (tmp_path / "run").exists()
    captures.save_marks("000000", [Mark(**GOOD), Mark(**GOOD | {"angle": 0.0}), Mark(u=323, v=240, good=False)])
    assert len(captures.marked()["000000"]) == 3


def test_a_folder_takes_one_capture_at_a_time_even_while_it_is_labelled(folder):
    def interfere():
        with pytest.raises(InputError, match="another `twincell cell capture`"):
            capture(camera, folder, 1)
        return Captures(folder).frame("000000")

    camera = SimpleNamespace(intrinsics=D435, capture=interfere)
    with open_labelling(folder):
        assert capture(camera, folder, 1) == [folder / "000001-color.png"]


def test_only_its_own_page_is_served(folder):
    with serving(folder) as server:
        host, port = server.server_address
        marks, change = f"/{server.folder.key}/000000/marks", {"add": [GOOD]}
        assert host == "127.0.0.1" and ask(port, "/", Host=f"localhost:{port}")[0] == 200
        assert ask(port, "/overview", Host=f"127.0.0.1.example.com:{port}")[0] == 403
        for origin in "http://example.com", "null", f"http://127.0.0.1:{port + 1}":
            assert ask(port, marks, change, Origin=origin)[0] == 403
        assert ask(port, "/another-folder/000000/marks", change)[0] == 409
        assert ask(port, f"/{server.folder.key}/..%2F000000/marks", change)[0] == 412
        assert ask(port, "/server.py")[0] == 404
        assert ask(port, marks, {"add": [{**BAD, "good": True}]})[0] == 400
        assert not list(folder.parent.rglob("*marks*"))
        assert ask(port, marks, change, Origin=f"http://127.0.0.1:{port}")[0] == 200


def test_changes_from_many_tabs_all_count_and_a_repeat_does_not(folder):
    with serving(folder) as server:
        changes = [
            (server.server_address[1], f"/{server.folder.key}/000000/marks", {"add": [{**BAD, "u": 3 * u}]})
            for u in range(4)
        ]
        threads = [threading.Thread(target=ask, args=change) for change in changes * 2]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
    assert sorted(mark.u for mark in Captures(folder).marks("000000")) == [0, 3, 6, 9]


def test_a_change_to_a_spot_or_an_image_that_has_since_changed_is_refused(folder):
    turned, flipped = GOOD | {"angle": 0.0}, {"u": 320, "v": 240, "good": False}
    with serving(folder) as server:
        port, path = server.server_address[1], f"/{server.folder.key}/000000/marks"
        assert ask(port, path, {"add": [GOOD]})[0] == ask(port, path, {"add": [turned], "remove": [GOOD]})[0] == 200
        for stale in {"add": [flipped], "remove": [GOOD]}, {"remove": [GOOD]}, {"add": [flipped | {"u": 321}]}:
            assert ask(port, path, stale)[0] == 412
        stamp = {"If-Match": json.loads(ask(port, "/overview")[1])["frames"][0]["stamp"]}
        shutil.copy(folder / f"{NAME}-color.PNG", folder / "000000-color.png")
        assert ask(port, path, {"add": [BAD]}, **stamp)[0] == 412
    assert Captures(folder).marks("000000") == [Mark(**turned)]


def test_a_folder_takes_another_port_if_its_own_is_in_use(folder):
    with open_labelling(folder) as server:
        port = server.server_address[1]
    with open_labelling(shutil.copytree(folder, folder.with_name("other")), port):
        with open_labelling(folder) as server:
            assert server.server_address[1] != port
        with pytest.raises(InputError, match="choose another --port"), open_labelling(folder, port):
            pass


def test_a_mark_that_finds_the_disk_full_is_not_called_saved_and_harms_none(folder, monkeypatch):
    with serving(folder) as server:
        port, path = server.server_address[1], f"/{server.folder.key}/000000/marks"
        assert ask(port, path, {"add": [GOOD]})[0] == 200
        with monkeypatch.context() as full:
            full.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
            status, message = ask(port, path, {"add": [BAD]})
        assert status != 200 and b"No space left" in message
        assert Captures(folder).marks("000000") == [Mark(**GOOD)]
        assert ask(port, path, {"add": [BAD]})[0] == 200
    assert (folder / "000000-marks.json").read_text() == STORED


def test_the_command_locks_its_folder_and_a_kill_loses_no_saved_mark(folder):
    command = [Path(sys.executable).with_name("twincell"), "label", folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process, ExitStack() as cleanup:
        cleanup.callback(process.kill)
        port = int(process.stdout.readline().split("127.0.0.1:")[1].split("/")[0])
        with pytest.raises(InputError, match="another `twincell label`"), open_labelling(folder):
            pass
        path, saved = f"/{json.loads(ask(port, '/overview')[1])['key']}/000000/marks", 0
        with pytest.raises((OSError, http.client.HTTPException)):
            for u in range(213):
                saved += ask(port, path, {"add": [{**BAD, "u": 3 * u}]})[0] == 200
                if u == 5:
                    threading.Timer(0.02, process.send_signal, [signal.SIGKILL]).start()
    with open_labelling(folder) as server:
        assert 5 < saved <= len(server.folder.captures.marks("000000")) <= saved + 1
