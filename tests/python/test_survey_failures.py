"""A run that is refused or stopped loses nothing, and leaves nothing half made."""

import errno
import fcntl
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import vicino
from las_tiles import ORIGIN, column, command, ground, in_system, names_in, write_strips, write_tile
from vicino.survey import _engine, _tasks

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
def source(tmp_path):
    return write_strips(tmp_path / "in")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def unfinished(source, out, monkeypatch, capsys):
    """The disk fills during the last tile."""
    assemble = _tasks.assemble

    def fail(job, output, *rest):
        if output.path.name == "2.laz":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return assemble(job, output, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(_tasks, "assemble", fail)
        assert command(POOL, source, to=out) == 1
    assert "No space" in capsys.readouterr().err
    assert names_in(out) == [".vicino-survey", "0.laz", "1.laz"]


def stopped(number, name, path, to):
    arguments = [str(number), name, *POOL.split(), path, "-o", to, "--device", "cpu"]
    return subprocess.run([sys.executable, "-c", STOPPED, *arguments], check=False).returncode


def expect_whole(source, out, radius=3):
    points = column(source, "xyz")
    lowest = vicino.ball_pool(points, points, points[:, 2:], radius, reduce="min")[:, 0]
    np.testing.assert_array_equal(column(out, "min_z"), lowest)
    assert names_in(out) == TILES


def test_a_killed_run_goes_on(source, out, capsys):
    assert stopped(int(signal.SIGKILL), "1.laz", source, out) == -signal.SIGKILL
    assert [name for name in names_in(out) if name[0] != "."] == ["0.laz"]
    before = (out / "0.laz").stat()
    assert command(POOL, source, to=out) == 0
    assert "had finished 1 of the 3" in capsys.readouterr().out
    assert (out / "0.laz").stat().st_ino == before.st_ino
    expect_whole(source, out)


def test_sigterm_leaves_nothing(source, out):
    out.mkdir()
    assert stopped(int(signal.SIGTERM), "0.laz", source / "0.laz", out / "a.laz") == 143
    assert names_in(out) == []


@pytest.mark.usefixtures("unfinished")
@pytest.mark.parametrize(
    ("change", "resumed"),
    [("budget", 2), ("torn", 2), ("output", 1), ("radius", 0), ("input", 0), ("version", 0)],
)
def test_only_what_is_still_right_is_kept(source, out, capsys, change, resumed):
    record = out / ".vicino-survey"
    assert json.loads(record.read_text().splitlines()[0])["format"] == "vicino survey 1"
    if change == "input":
        write_tile(source / "2.laz", ground(700) - np.array([0, 0, 2]))
    if change == "output":
        (out / "0.laz").write_bytes(b"other")
    if change == "torn":
        record.write_text(record.read_text() + '["2.la')
    if change == "version":
        record.write_text(record.read_text().replace("survey 1", "survey 99"))
    more = {"radius": " --radius 2", "budget": " --memory 1M"}.get(change, "")
    if change not in {"budget", "torn"}:
        before = [(out / name).read_bytes() for name in TILES[:2]]
        assert command(POOL + more, source, to=out) == 2
        assert "--overwrite" in capsys.readouterr().err
        assert [(out / name).read_bytes() for name in TILES[:2]] == before
        more += " --overwrite"
    assert command(POOL + more, source, to=out) == 0
    said = capsys.readouterr().out
    assert f"had finished {resumed} of" in said if resumed else "had finished" not in said
    expect_whole(source, out, 2 if change == "radius" else 3)


@pytest.mark.usefixtures("unfinished")
@pytest.mark.parametrize("job", ["{digest} 0.0.1", "0123456789abcdef" * 2])
def test_a_killed_run_of_an_earlier_version_is_done_again(source, out, capsys, job):
    """The second record is as Vicino 0.1 wrote it."""
    head, *lines = (out / ".vicino-survey").read_text().splitlines()
    job = job.format(digest=json.loads(head)["job"].split()[0])
    head = json.dumps({"format": "vicino survey 1", "job": job})
    (out / ".vicino-survey").write_text("\n".join([head, *lines]))
    assert command(POOL, source, to=out) == 0
    assert "had finished" not in capsys.readouterr().out
    expect_whole(source, out)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["", "0.laz", "a.ply", "a.npy"])
def test_an_output_that_exists_is_replaced_only_on_request(source, out, capsys, name):
    out.mkdir()
    (out / (name or "1.laz")).write_bytes(b"a raw tile")
    before, paths = contents(out), [source / "2.laz" if name else source]
    words = "pool --radius 1 --features z"
    assert command(words, *paths, to=out / name) == 2
    assert "exists" in capsys.readouterr().err
    assert contents(out) == before
    assert command(f"{words} --overwrite", *paths, to=out / name) == 0
    assert b"a raw tile" not in contents(out).values()


def marking(value, failing_from=np.inf):
    def function(points, _, core):
        if points[core, 0].max() > ORIGIN[0] + failing_from:
            raise ZeroDivisionError
        return {"mark": np.full(core.sum(), value)}

    return function


def test_apply_leaves_no_unmarked_mixture(source, out, monkeypatch):
    options = {"margin": 0, "memory": "100K"}
    vicino.survey.apply(marking(1), source, out, **options)
    before = contents(out)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        vicino.survey.apply(marking(2), source, out, **options)
    with pytest.raises(ZeroDivisionError):
        vicino.survey.apply(marking(2, failing_from=80), source, out, overwrite=True, **options)
    assert contents(out) == before

    def publish_one(output, *rest, publish=_engine.publish):
        if output.path.name != "0.laz":
            raise KeyboardInterrupt
        publish(output, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(_engine, "publish", publish_one)
        vicino.survey.apply(marking(2), source, out, overwrite=True, **options)
    assert names_in(out) == [".vicino-survey", *TILES]
    for name in TILES[1:]:
        (out / name).unlink()
    vicino.survey.apply(marking(3), source, out, **options)
    assert (names_in(out), set(column(out, "mark"))) == (TILES, {3})


def test_a_file_system_without_locks(source, out, monkeypatch, capsys):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    assert command(POOL, source, to=out) == 0
    expect_whole(source, out)
    (other := out / ".vicino-scratch/other").mkdir(parents=True)
    assert command(POOL + " --overwrite", source, to=out) == 0
    assert "another run's scratch" in capsys.readouterr().out
    assert names_in(other.parent) == ["lock", "other"]


@pytest.mark.parametrize("damage", ["cut", "empty", "zeros", "ones"])
def test_a_damaged_tile_is_named(source, out, capsys, damage):
    data = (source / "2.laz").read_bytes()
    blank = data[:2000] + (b"\xff" if damage == "ones" else b"\0") * 9000 + data[11000:]
    (source / "2.laz").write_bytes({"cut": data[:-999], "empty": b""}.get(damage, blank))
    assert command(POOL, source, to=out) == 2
    assert "2.laz" in capsys.readouterr().err
    assert not out.exists()


def test_a_ball_that_cannot_fit(tmp_path, out, capsys):
    source = write_tile(tmp_path / "a.laz", ground(3000, size=1))
    assert command(POOL, source, to=out) == 2
    assert "has 3,000 points, but the memory holds" in capsys.readouterr().err
    assert not out.exists()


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
    source = write_tile(
        tmp_path / "a.laz", points, scale=scale, offset=[0] * 3, form=form, edit=edit
    )
    assert command("pool --radius 1", source, to=tmp_path / name) == 2
    assert "is in degrees" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pool --radius 1 in -o in/", "is also an input"),
        ("pool --radius 1 in in/0.laz -o out/", "among the inputs twice"),
        ("pool --radius 1 in --queries in -o in/", "is also an input"),
        ("pool --radius 1 --queries in in in -o out/", "Name the scans before --queries"),
        ("pool --radius 1 in/0.laz -o a.copc.laz", "name it a.laz"),
        ("pool --radius 1 a.e57 -o out/", "pdal translate"),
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
def test_wrong_arguments(source, monkeypatch, capsys, words, message):
    monkeypatch.chdir(source.parent)
    *rest, _, to = words.split()
    assert command(" ".join(rest), to=to) == 2
    assert message in capsys.readouterr().err
    assert (names_in(source.parent), names_in(source)) == (["in"], TILES)


def test_a_read_only_output_is_refused(source, out, capsys):
    out.mkdir()
    (out / "1.laz").touch(0o444)
    for paths in ((source, out), (source / "0.laz", out / "1.laz")):
        assert command(POOL, paths[0], to=paths[1]) == 2
        assert "read-only" in capsys.readouterr().err
    assert names_in(out) == ["1.laz"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda points, _, core: points[core, 2], "a dict of columns"),
        (lambda points, _, core: {"a": points[:, 2]}, "one number for each"),
        (lambda points, _, core: {"Z": points[core, 2] * np.nan}, "z cannot be nan"),
        (lambda points, _, core: {"x": points[core, 0] ** 3}, "span at most"),
        (lambda points, _, core: {"keep": points[core, 2]}, "must be bool"),
        (lambda points, _, core: {"intensity": points[core, 0]}, "intensity cannot hold"),
        (lambda points, _, core: {f"a{len(points)}": points[core, 2]}, "the same columns"),
        (lambda points, _, core: {"a": int("own error")}, "own error"),
    ],
)
def test_wrong_functions(source, out, function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        vicino.survey.apply(function, source, out, margin=1, memory="200K")
    assert not out.exists()
