import sys

import pytest

from packtrain.system.installed import lasting_program, own_program, was_upgraded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's packages")


def test_a_deb_is_started_through_its_newest_version(tmp_path, monkeypatch):
    opt = tmp_path / "packtrain"
    monkeypatch.setattr(sys, "executable", str(opt / "running/old/packtrain"))
    opt.mkdir()
    (opt / "current").symlink_to("running/old")
    assert not was_upgraded()
    (opt / "current").unlink()
    (opt / "current").symlink_to("running/new")
    assert was_upgraded()
    assert lasting_program() == [str(opt / "current/packtrain")]


def test_an_appimage_is_started_through_its_file_but_only_if_it_is_ours(monkeypatch):
    monkeypatch.setenv("APPDIR", "/tmp/.mount_abc")
    monkeypatch.setenv("APPIMAGE", "/home/me/Some.AppImage")
    assert lasting_program() == own_program()
    monkeypatch.setattr(sys, "executable", "/tmp/.mount_abc/packtrain")
    assert lasting_program() == ["/home/me/Some.AppImage"]
    assert not was_upgraded()
