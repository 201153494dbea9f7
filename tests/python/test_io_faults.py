"""Files that are odd but readable give their points; those that are unclear give a message."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from las_tiles import command, ground, laspy, write_tile
from vicino import io

lzf = pytest.importorskip("lzf")

POINTS = [[1, 2, 3], [4, 5, 6], [7, 8, 9.5]]
ROWS = b"1 2 3\n4 5 6\n7 8 9.5\n"
FLOATS = np.array(POINTS, "<f4")
XYZ = "element vertex 3;property float x;property float y;property float z"
FACE = "element face 1;property list uchar int vertex_indices"
LISTS = b"".join(row.tobytes() + bytes([n]) + bytes(n) for n, row in enumerate(FLOATS))


def ply(header, body, encoding="ascii"):
    return f"ply;format {encoding} 1.0;{header};end_header;".replace(";", "\n").encode() + body


def binary_ply(header, body):
    return ply(header, body, "binary_little_endian")


def pcd(header, body):
    return (header.replace("DATA", "WIDTH 3;POINTS 3;DATA") + ";").replace(
        ";", "\n"
    ).encode() + body


READABLE = {
    "pandas.csv": b",0,1,2\n0,1,2,3\n1,4,5,6\n2,7,8,9.5\n",
    "time_first.txt": b"time utm_x utm_y utm_z\n50 1 2 3\n51 4 5 6\n52 7 8 9.5\n",
    "dates.csv": b"x;y;z;Tag\n1;2;3;01.02.2020\n4;5;6;02.02.2020\n7;8;9,5;03.02.2020\n",
    "old.pcd": pcd("VERSION .5;FIELDS x y z;DATA ascii", ROWS),
    "no_padding.pcd": pcd("FIELDS x y _ z;COUNT 1 1 0 1;DATA binary", FLOATS.tobytes()),
    "brackets.pcd": pcd("FIELDS x y z Area_(2.5);DATA ascii", ROWS.replace(b"\n", b" 0\n")),
    "lists.ply": ply(XYZ + ";property list uchar float tags", ROWS.replace(b"\n", b" 2 0 1\n")),
    "binary_lists.ply": binary_ply(XYZ + ";property list uchar uchar tags", LISTS),
    "faces_first.ply": ply(f"{FACE};{XYZ}", b"3 0 1 2\n" + ROWS),
    "binary_faces_first.ply": binary_ply(f"{FACE};{XYZ}", b"\3" + bytes(12) + FLOATS.tobytes()),
    "returns.ply": ply(XYZ, ROWS).replace(b"\n", b"\r"),
}

UNCLEAR = {
    "numbers_or_names.csv": (b"0,1,2\n1.5,2,3\n4,5,6\n", "columns"),
    "unknown_header.txt": (b"time a b c\n50 1 2 3\n51 4 5 6\n", "columns"),
    "first_row_bad.csv": (b"x,y,z\n1.5m,2,3\n4,5,6\n7,8,9\n", "line 2"),
    "grid.asc": (b"ncols 3\nnrows 3\nxllcorner 0\nyllcorner 0\ncellsize 1\n" + ROWS, "grid"),
    "face_as_vertex.ply": (ply(XYZ, b"1 2 3\n4 5 6\n3 0 1 2\n"), "4 numbers"),
    "doubles.ply": (binary_ply(XYZ, np.array(POINTS).tobytes()), "more than its header"),
    "doubles.pcd": (pcd("FIELDS x y z;DATA binary", np.array(POINTS).tobytes()), "more than its"),
    "overflow.ply": (ply(XYZ + ";property uchar red", ROWS.replace(b"\n", b" 256\n")), "uint8"),
    "overflow.pcd": (
        pcd("FIELDS x y z a;SIZE 4 4 4 1;TYPE F F F U;DATA ascii", ROWS.replace(b"\n", b" -1\n")),
        "uint8",
    ),
}


@pytest.fixture
def read(tmp_path):
    def save_and_read(name, data, **options):
        (tmp_path / name).write_bytes(data)
        return io.read(tmp_path / name, **options)

    return save_and_read


@pytest.mark.parametrize("name", READABLE)
def test_readable(read, name):
    assert read(name, READABLE[name]).points.tolist() == POINTS


@pytest.mark.parametrize("name", UNCLEAR)
def test_unclear(read, name):
    data, message = UNCLEAR[name]
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(name, data)


def test_columns_make_the_first_line_a_point(read):
    assert read("a.csv", b"0,1,2\n1.5,2,3\n", columns=3).points.tolist() == [[0, 1, 2], [1.5, 2, 3]]


def test_no_row_is_taken_for_a_comment_or_a_title(read):
    text = "x,y,z\n\N{MINUS SIGN}1,2,3\n#N/A,5,6\n7,8,9\n#DIV/0!,1,1\n"
    np.testing.assert_array_equal(
        read("a.csv", text.encode()).points[:, 0], [-1, np.nan, 7, np.nan]
    )


def test_a_transposed_array(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((4, 100)))
    with pytest.raises(ValueError, match="Transpose"):
        io.read(tmp_path / "a.npy")


def sweep(columns, top=1):
    """Its size fits 4 columns, whatever their number."""
    random = np.random.default_rng(columns)
    turn, reach = np.linspace(0, 200, 12000), random.uniform(3, 60, 12000)
    xyz = [reach * np.cos(turn), reach * np.sin(turn), random.normal(-1, 0.5, 12000)]
    return np.column_stack([*xyz, *random.random((columns - 3, 12000)) * top])


@pytest.mark.parametrize("top", [0, 1, 255, 65535])
def test_four_columns_need_no_telling(read, top):
    table = sweep(4, top).astype("<f4")
    np.testing.assert_array_equal(read("a.bin", table.tobytes()).points, table[:, :3])


def test_a_sweep_without_returns_is_no_float64(read):
    assert read("a.bin", np.full((9, 4), np.nan, "<f4").tobytes()).points.shape == (9, 3)


@pytest.mark.parametrize("columns", [3, 5, 6])
def test_other_numbers_of_columns_do(read, columns):
    table = sweep(columns).astype("<f4")
    with pytest.raises(ValueError, match=f"looks like {columns} columns"):
        read("a.bin", table.tobytes())
    np.testing.assert_array_equal(
        read("a.bin", table.tobytes(), columns=columns).points, table[:, :3]
    )


@pytest.mark.parametrize("through", ["f4", "f8"])
def test_a_sweep_of_doubles(read, through):
    with pytest.raises(ValueError, match=r"float64.*\.npy"):
        read("a.bin", sweep(4).astype(through).astype("<f8").tobytes())


@pytest.fixture
def las(tmp_path):
    def data_of(suffix, **extras):
        path = write_tile(tmp_path / f"clean{suffix}", POINTS, offset=[0] * 3, extras=extras)
        return bytearray(path.read_bytes())

    return data_of


def test_a_count_of_zero(read, las):
    plain, packed = las(".las"), las(".laz")
    plain[107:111] = packed[107:111] = bytes(4)
    assert read("a.las", plain).points.tolist() == POINTS
    with pytest.raises(ValueError, match="the 0 points that it claims"):
        read("a.laz", packed)


@pytest.mark.parametrize("form", [3, 7])
def test_equal_points_are_no_blank_stretch(tmp_path, form):
    def clear(cloud):
        cloud.points.array.view(np.uint8)[:] = 0

    extras = {f"a{n}": np.zeros(60000) for n in range(20)}
    path = write_tile(tmp_path / "a.laz", ground(60000), form=form, extras=extras, edit=clear)
    assert bytes(512) in path.read_bytes()[5000:]
    assert len(io.read(path).points) == 60000


def test_too_many_records(read, las):
    data = las(".las")
    data[100:104] = b"\xff" * 4
    with pytest.raises(ValueError, match="variable-length records"):
        read("a.las", data)


def test_compression_without_chunks(read, las):
    data = las(".laz")
    data[data.index(b"laszip encoded") + 52] = 1
    with pytest.raises(ValueError, match="without chunks"):
        read("a.laz", data)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_an_extra_column_with_no_data_and_a_standard_name(read, las, suffix):
    data = las(suffix, intensitx=np.array([10, 65535, 20], "u2"))
    at = data.index(b"intensitx") - 4
    data[at + 3], data[at + 12], data[at + 40 : at + 48] = 1, ord("y"), struct.pack("<Q", 65535)
    scan = read("a" + suffix, data)
    assert [scan.names[0], scan.names[-1]] == ["intensity", "intensity_2"]
    np.testing.assert_array_equal(scan.features[:, -1], [10, np.nan, 20])


def test_two_records_of_extra_columns(read, las):
    data = las(".las", a=np.array([1, 2, 3], "u1"), b=np.array([0.5, 1.5, 2.5]))
    data[247:249] = struct.pack("<H", 192)
    data[227 + 54 + 192 : 227 + 54 + 192] = data[227 : 227 + 54]
    data[96:104] = struct.pack("<II", 227 + 2 * (54 + 192), 2)
    scan = read("a.las", data)
    assert scan.names[-2:] == ["a", "b"]
    assert scan.features[:, -2:].T.tolist() == [[1, 2, 3], [0.5, 1.5, 2.5]]


def test_memory_that_runs_out(tmp_path, monkeypatch, capsys):
    (tmp_path / "a.ply").write_bytes(ply(XYZ, ROWS))
    monkeypatch.setattr(Path, "read_bytes", lambda _: bytes(2**60))
    assert command("pool --radius 1", tmp_path / "a.ply", to=tmp_path / "a.npy") == 1
    assert "memory ran out while" in capsys.readouterr().err


def test_names_outside_ascii_stay_apart(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("x,y,z,强度,温度\n1,2,3,4,5\n", "utf-8")
    assert command("pool --radius 1", tmp_path / "a.csv", to=tmp_path / "a.las") == 0
    assert "max_强度 is stored as max_u5f3au5ea6." in capsys.readouterr().out
    cloud = laspy.read(tmp_path / "a.las")
    assert (cloud["max_u5f3au5ea6"][0], cloud["max_u6e29u5ea6"][0]) == (4, 5)


def test_damaged_copies_are_read_or_refused(tmp_path, las):
    """In a process of its own, with a cap on time and memory. A failure leaves its file there."""
    samples = READABLE | {f"a{s}": las(s, a=np.arange(3, dtype="u2")) for s in (".las", ".laz")}
    samples |= {"a.pts": b"3\n" + ROWS, "a.bin": sweep(4)[:40].astype("<f4").tobytes()}
    packed = lzf.compress(FLOATS.T.tobytes(), 99)
    sizes = struct.pack("<II", len(packed), FLOATS.nbytes)
    samples["packed.pcd"] = pcd("FIELDS x y z;DATA binary_compressed", sizes + packed)
    for name, data in samples.items():
        (tmp_path / name).write_bytes(data)
    np.save(tmp_path / "a.npy", FLOATS)
    np.savez(tmp_path / "a.npz", points=FLOATS)
    fuzz = [sys.executable, Path(__file__).with_name("fuzz.py"), tmp_path, "300"]
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")
    read, refused = map(int, subprocess.check_output(fuzz, env=os.environ | threads).split())
    assert read > 300
    assert refused > 300
