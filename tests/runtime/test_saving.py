"""Saving never costs the user a file."""

import errno
import os
from pathlib import Path

import pytest

import tensorlang as tl
from tests.disk import contents, full_disk
from tests.platforms import on_posix

A = tl.Placeholder("N")
DOUBLED, HALVED = tl.Compute("N", lambda i: A[i] * 2), tl.Compute("N", lambda i: A[i] / 2, name="halved")


def test_a_full_disk_leaves_the_old_files(tmp_path):
    tl.build(DOUBLED).export(tmp_path / "m")
    (tmp_path / "page.html").write_text("old")
    before, kernel, page = contents(tmp_path), tl.build(HALVED), tl.show(HALVED)
    for save, name in ((kernel.export, "m"), (kernel.export, "new"), (page.save, "page.html")):
        with pytest.raises(tl.ArgumentError, match="cannot write"), full_disk(100):
            save(tmp_path / name)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["m", "new"])
def test_an_object_and_its_header_change_together(name, tmp_path, monkeypatch):
    tl.build(DOUBLED).export(tmp_path / "m")
    before, replace = contents(tmp_path), Path.replace

    def fail_for_headers(path, target):
        if target.suffix == ".h":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_for_headers)
    with pytest.raises(tl.ArgumentError, match="No space"):
        tl.build(HALVED).export(tmp_path / name)
    assert contents(tmp_path) == before


@on_posix
def test_links_and_permissions_are_kept(tmp_path):
    code, header = tl.build(DOUBLED).export(tmp_path / "m")
    (tmp_path / "plain").touch()
    assert code.stat().st_mode == (tmp_path / "plain").stat().st_mode
    code.chmod(0o640)
    header.symlink_to(header.rename(tmp_path / "real.h"))
    tl.build(HALVED).export(tmp_path / "m")
    assert code.stat().st_mode & 0o777 == 0o640
    assert header.is_symlink() and "tl_halved" in (tmp_path / "real.h").read_text()
    assert sorted(os.listdir(tmp_path)) == ["m.h", "m.o", "plain", "real.h"]


@pytest.mark.parametrize(
    ("name", "text"), [("m.h", b"int f();"), ("m.o", b"\x7fELF tensorlang_last_error\0")]
)
def test_export_leaves_the_users_own_files(name, text, tmp_path):
    (tmp_path / name).write_bytes(text)
    with pytest.raises(tl.ArgumentError, match=f"will not overwrite .*{name}"):
        tl.build(DOUBLED).export(tmp_path / "m")
    assert contents(tmp_path) == {name: text}


def test_unnamed_exports_take_the_names_of_their_files(tmp_path):
    g = tl.Graph()
    g.output(g.input("N") + 1)
    for built, file, name, function in [
        (tl.build(DOUBLED), "first", None, "tl_first"),
        (tl.build(g), "second-1.o", None, "tl_second_1"),
        (tl.build(DOUBLED), "third", "compute", "tl_compute"),
        (tl.build(HALVED), "fourth", None, "tl_halved"),
    ]:
        code, header = built.export(tmp_path / file, name=name)
        assert f"int {function}(" in header.read_text() and function.encode() in code.read_bytes()
