"""A run that is refused or stopped loses nothing, and leaves nothing half made."""

import errno
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import vicino
from las_tiles import ORIGIN, column, command, ground, names_in, write_strips, write_tile
from vicino.survey import _tasks

pyproj = pytest.importorskip("pyproj")
POOL = "pool --radius 3 --features z --reduce min --memory 200K"
TILES = ["0.laz", "1.laz", "2.laz"]

# Signals itself while it writes the tile of that name.
STOPPED = """
import os, sys
from vicino._cli import main
from vicino.io._las_copy import Copy
write = Copy.write
def stop(self, file, parts):
    count = write(self, file, parts)
    if self.las.path.name == sys.argv[2]:
        os.kill(os.getpid(), int(sys.argv[1]))
    return count
Copy.write = stop
sys.exit(main(sys.argv[3:]))
"""


@pytest.fixture
def given(tmp_path):
    return write_strips(tmp_path / "in")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def unfinished(given, out, monkeypatch, capsys):
    """The disk fills during the last tile."""
    assemble = _tasks.assemble

    def fail(job, tile, *rest):
        if tile.path.name == "2.laz":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return assemble(job, tile, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(_tasks, "assemble", fail)
        assert command(POOL, given, to=out) == 1
    assert "No space" in capsys.readouterr().err
    assert names_in(out) == [".vicino-survey", "0.laz", "1.laz"]


def stopped(number, name, path, to):
    arguments = [str(number), name, *POOL.split(), path, "-o", to, "--device", "cpu"]
    return subprocess.run([sys.executable, "-c", STOPPED, *arguments], check=False).returncode


def expect_whole(given, out, radius=3):
    points = column(given, "xyz")
    lowest = vicino.ball_pool(points, points, points[:, 2:], radius, reduce="min")[:, 0]
    np.testing.assert_array_equal(column(out, "min_z"), lowest)
    assert names_in(out) == TILES


def test_a_killed_run_goes_on(given, out, capsys):
    assert stopped(int(signal.SIGKILL), "1.laz", given, out) == -signal.SIGKILL
    assert [name for name in names_in(out) if name[0] != "."] == ["0.laz"]
    before = (out / "0.laz").stat()
    assert command(POOL, given, to=out) == 0
    assert "had finished 1 of the 3" in capsys.readouterr().out
    assert (out / "0.laz").stat().st_ino == before.st_ino
    expect_whole(given, out)


def test_sigterm_leaves_nothing(given, out):
    out.mkdir()
    assert stopped(int(signal.SIGTERM), "0.laz", given / "0.laz", out / "a.laz") == 143
    assert names_in(out) == []


@pytest.mark.usefixtures("unfinished")
@pytest.mark.parametrize(
    ("change", "resumed"),
    [("budget", 2), ("torn", 2), ("output", 1), ("radius", 0), ("input", 0), ("version", 0)],
)
def test_only_what_is_still_right_is_kept(given, out, capsys, change, resumed):
    record = out / ".vicino-survey"
    assert json.loads(record.read_text().splitlines()[0])["format"] == "vicino survey 1"
    if change == "input":
        write_tile(given / "2.laz", ground(700) - np.array([0, 0, 2]))
    if change == "output":
        (out / "0.laz").write_bytes(b"other")
    if change == "torn":
        record.write_text(record.read_text() + '["2.la')
    if change == "version":
        record.write_text(record.read_text().replace("survey 1", "survey 99"))
    more = {"radius": " --radius 2", "budget": " --memory 1M"}.get(change, "")
    assert command(POOL + more, given, to=out) == 0
    said = capsys.readouterr().out
    assert f"had finished {resumed} of" in said if resumed else "had finished" not in said
    expect_whole(given, out, 2 if change == "radius" else 3)


@pytest.mark.parametrize("damage", ["cut", "empty", "zeros", "ones"])
def test_a_damaged_tile_is_named(given, out, capsys, damage):
    data = (given / "2.laz").read_bytes()
    blank = data[:2000] + (b"\xff" if damage == "ones" else b"\0") * 9000 + data[11000:]
    (given / "2.laz").write_bytes({"cut": data[:-999], "empty": b""}.get(damage, blank))
    assert command(POOL, given, to=out) == 2
    assert "2.laz" in capsys.readouterr().err
    assert not out.exists()


def test_a_ball_that_cannot_fit(tmp_path, out, capsys):
    given = write_tile(tmp_path / "a.laz", ground(3000, size=1))
    assert command(POOL, given, to=out) == 2
    assert "has 3,000 points, but the memory holds" in capsys.readouterr().err
    assert not out.exists()


def in_system(code):
    return lambda cloud: cloud.header.add_crs(pyproj.CRS.from_epsg(code))


def test_coordinate_systems(tmp_path, out, capsys):
    keys = write_tile(tmp_path / "keys.laz", ground(9), edit=in_system(32610))
    text = write_tile(tmp_path / "text.laz", ground(9), form=6, edit=in_system(32610))
    other = write_tile(tmp_path / "other.laz", ground(9), form=6, edit=in_system(32611))
    assert command(POOL, keys, text, to=out) == 0
    assert command(POOL, keys, other, to=out) == 2
    assert command(f"pool --radius 1 --queries {other}", keys, to=tmp_path / "a.npy") == 2
    assert capsys.readouterr().err.count("different coordinate systems") == 2


@pytest.mark.parametrize(("form", "edit"), [(3, in_system(4326)), (6, in_system(4326)), (3, None)])
@pytest.mark.parametrize("name", ["b.laz", "b.npy"])
def test_degrees(tmp_path, capsys, form, edit, name):
    points, scale = (ground(9) - ORIGIN) / 1e4 + 44, (1e-7, 1e-7, 0.01)
    given = write_tile(
        tmp_path / "a.laz", points, scale=scale, offset=[0] * 3, form=form, edit=edit
    )
    assert command("pool --radius 1", given, to=tmp_path / name) == 2
    assert "is in degrees" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pool --radius 1 in -o in/", "is also an input"),
        ("pool --radius 1 in in/0.laz -o out/", "have one name"),
        ("pool --radius 1 in -o out.laz", "must be a folder"),
        ("pool --radius 1 in --queries 5 -o out/", "--queries takes one input"),
        ("pool --radius 1 in --features colour -o out/", "names 'colour'"),
        ("pool --radius 1 in --memory 5 -o out/", "such as 500M"),
        ("pool --radius 1 a.ply -o out/", "needs -o FILE"),
        ("pool --radius 1 . -o out/", "holds no LAS or LAZ file"),
        ("normals --k 9 --flat in -o out/", "--flat cannot be used"),
        ("normals in -o out/", "give --k, --radius or both"),
        ("thin --size 0 in -o out/", "must be above 0"),
        ("thin --size 1e-320 in -o out/", "too small"),
    ],
)
def test_wrong_arguments(given, monkeypatch, capsys, words, message):
    monkeypatch.chdir(given.parent)
    *rest, _, to = words.split()
    assert command(" ".join(rest), to=to) == 2
    assert message in capsys.readouterr().err
    assert (names_in(given.parent), names_in(given)) == (["in"], TILES)


def test_a_read_only_output_is_refused(given, out, capsys):
    out.mkdir()
    (out / "1.laz").touch(0o444)
    for paths in ((given, out), (given / "0.laz", out / "1.laz")):
        assert command(POOL, paths[0], to=paths[1]) == 2
        assert "read-only" in capsys.readouterr().err
    assert names_in(out) == ["1.laz"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda points, _, own: points[own, 2], "a dict of columns"),
        (lambda points, _, own: {"a": points[:, 2]}, "one number for each"),
        (lambda points, _, own: {"Z": points[own, 2]}, "not be x, y or z"),
        (lambda points, _, own: {"intensity": points[own, 0]}, "intensity cannot hold"),
        (lambda points, _, own: {f"a{len(points)}": points[own, 2]}, "the same columns"),
        (lambda points, _, own: {"a": int("own error")}, "own error"),
    ],
)
def test_wrong_functions(given, out, function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        vicino.survey.apply(function, given, out, margin=1, memory="200K")
    assert not out.exists()
