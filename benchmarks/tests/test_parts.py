"""The suite for one's own meshes."""

import pytest
import trimesh

from twincell.envs import InputError


def test_a_folder_of_meshes_is_measured_and_a_changed_one_again(run_suite, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("twincell.envs.fruit.spec.COUNTS", (3, 3))
    (tmp_path / "Plums").mkdir()
    trimesh.creation.icosphere(2, 28).export(tmp_path / "Plums/[one].PLY", "ply")
    (tmp_path / "empty.obj").touch()
    settings = {"folder": tmp_path, "episodes": 1, "split": "validation"}
    results, _ = run_suite("parts", **settings, match="plum", envs="FruitGrasp-v0", baselines="random")
    assert results["meshes"]["Plums/[one].PLY"]["FruitGrasp-v0"]["random"]["success_rate"] < 0.5
    assert results["meshes"]["Plums/[one].PLY"]["FruitGrasp-v0"]["success_rate"] > 0.6 and len(results["meshes"]) == 1
    assert "[one].PLY" in capsys.readouterr().out

    settings |= {"match": "empty", "envs": "ToolSweep-v0"}
    assert "is empty" in run_suite("parts", **settings)[1]
    trimesh.creation.box((0.3, 0.03, 0.03)).export(tmp_path / "empty.obj")
    assert run_suite("parts", **settings)[0]["meshes"]["empty.obj"]["ToolSweep-v0"]["episodes"] == 1
    with pytest.raises(InputError, match="no matching file"):
        run_suite("parts", folder=tmp_path, match="pear")
    with pytest.raises(InputError, match=r"masses.*empty\.obj"):
        run_suite("parts", folder=tmp_path, masses={"emty.obj": 0.3})
