"""The binary formats. Files are written here, from each format's description."""

import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from vicino import io

laspy, lzf = map(pytest.importorskip, ["laspy", "lzf"])

POINTS = np.array([[5e5 + 0.25, 5e6 + 0.01, 1], [0.5, 2, 3], [4, 5, 6]])
COLOURS = np.array([[255, 128, 1], [0, 0, 0], [200, 7, 9]])


@pytest.fixture
def saved(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


def expect(scan, points, **features):
    np.testing.assert_array_equal(scan.points, points, strict=True)
    assert dict(zip(scan.names, scan.features.T.tolist(), strict=True)) == {
        name: list(values) for name, values in features.items()
    }


def expect_colours(scan, **more):
    expect(scan, POINTS, **dict(zip(["red", "green", "blue"], COLOURS.T, strict=True)), **more)


def text_of(rows):
    return "".join("  ".join(map(str, row)) + " \r\n" for row in rows).encode()


def ply(encoding, count=3):
    """With a triangle and a quadrilateral, and an element that has no properties."""
    header = f"""ply
format {encoding} 1.0
comment Küche, element vertex 9
element vertex {count}
property double x
property double y
property double z
property uchar red
property uint8 green
property uchar blue
element face 2
property list uchar int vertex_indices
element edge 0
end_header
""".replace("\n", "\r\n").encode()
    rows = [[*p, *c] for p, c in zip(POINTS.tolist(), COLOURS.tolist(), strict=True)]
    faces = [[3, 0, 1, 2], [4, 0, 1, 2, 0]]
    if encoding == "ascii":
        return header + text_of(rows + faces)
    order = ">" if "big" in encoding else "<"
    body = [struct.pack(f"{order}3d3B", *row) for row in rows]
    return header + b"".join(body + [struct.pack(f"{order}B{f[0]}i", *f) for f in faces])


def pcd(encoding, count=3, colour="U"):
    header = f"""# .PCD v0.7
VERSION 0.7
FIELDS x y z rgb pair
SIZE 8 8 8 4 2
TYPE F F F {colour} I
COUNT 1 1 1 1 2
WIDTH {count}
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS {count}
DATA {encoding}
""".encode()
    packed = (COLOURS @ [1 << 16, 1 << 8, 1]).astype("<u4").view("<u4" if colour == "U" else "<f4")
    fields = [*POINTS.T, packed, np.arange(6, dtype="<i2").reshape(3, 2)]
    if encoding == "ascii":
        return header + text_of([*row[:4], *row[4]] for row in zip(*fields, strict=True))
    if encoding == "binary":
        return header + b"".join(field[i].tobytes() for i in range(3) for field in fields)
    raw = b"".join(field.tobytes() for field in fields)
    body = lzf.compress(raw, 999)
    return header + struct.pack("<II", len(body), len(raw)) + body


PLY_ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
PCD_ENCODINGS = ["ascii", "binary", "binary_compressed"]


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
def test_ply(saved, encoding):
    expect_colours(io.read(saved("a.PLY", ply(encoding) + b"\n")))


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
@pytest.mark.parametrize("colour", "UF")
def test_pcd(saved, encoding, colour):
    expect_colours(
        io.read(saved("a.pcd", pcd(encoding, colour=colour))), pair_0=[0, 2, 4], pair_1=[1, 3, 5]
    )


def test_text_that_declares_float32_keeps_map_coordinates(saved):
    for name, data in [
        ("a.ply", ply("ascii").replace(b"double", b"float")),
        ("a.pcd", pcd("ascii").replace(b"8 8 8", b"4 4 4")),
    ]:
        assert io.read(saved(name, data)).points.tolist() == POINTS.tolist()
        assert io.read(saved(name, data.replace(b"00000", b""))).points.dtype == np.float32


def las(path):
    cloud = laspy.create(point_format=2)
    cloud.x, cloud.y, cloud.z = POINTS.T
    cloud.red, cloud.green, cloud.blue = COLOURS.T
    cloud.write(path)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las(tmp_path, name):
    las(tmp_path / name)
    scan = io.read(tmp_path / name)
    np.testing.assert_allclose(scan.points, POINTS, rtol=0, atol=1e-8, strict=True)
    assert scan.names[0] == "intensity"
    assert scan.features[:, -3:].tolist() == COLOURS.tolist()


def test_sweeps(saved):
    table = np.arange(60, dtype="<f4")
    for name, options, names in [
        ("a.bin", {}, ["intensity"]),
        ("a.pcd.bin", {}, ["intensity", "ring"]),
        ("a.pcd.bin", {"columns": 3}, []),
        ("a.bin", {"columns": 6}, ["intensity", "column5", "column6"]),
    ]:
        rows = table.reshape(-1, 3 + len(names))
        scan = io.read(saved(name, table.tobytes()), **options)
        expect(scan, rows[:, :3], **dict(zip(names, rows[:, 3:].T, strict=True)))


def test_numpy_files(tmp_path):
    x, y, z = POINTS.T
    np.save(tmp_path / "a.npy", np.rec.fromarrays([COLOURS[:, 0], z, y, x], names="Red,Z,Y,X"))
    expect(io.read(tmp_path / "a.npy"), POINTS, red=COLOURS[:, 0])
    for arrays in [{"points": POINTS}, {"x": x, "y": y, "z": z}]:
        np.savez_compressed(tmp_path / "a.npz", rgb=COLOURS, radius=1, **arrays)
        expect(io.read(tmp_path / "a.npz"), POINTS, **{f"rgb_{i}": COLOURS[:, i] for i in range(3)})
    np.savez(tmp_path / "a.npz", POINTS)
    expect(io.read(tmp_path / "a.npz"), POINTS)
    np.savez(tmp_path / "a.npz", POINTS, COLOURS)
    with pytest.raises(ValueError, match="unclear: arr_0, arr_1"):
        io.read(tmp_path / "a.npz")
    np.save(tmp_path / "a.npy", np.zeros((3, 99)))
    with pytest.raises(ValueError, match="3 points or 99"):
        io.read(tmp_path / "a.npy")


def test_a_file_that_is_cut_short_is_refused(saved, tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    np.savez(tmp_path / "a.npz", POINTS)
    files = [("a.ply", ply(e)[:-12]) for e in PLY_ENCODINGS] + [
        ("a.pcd", pcd(e)[:-5]) for e in PCD_ENCODINGS
    ]
    files += [(name, las(tmp_path / name)) for name in ("a.las", "a.laz")]
    files += [(name, (tmp_path / name).read_bytes()) for name in ("a.npy", "a.npz")]
    for name, data in files:
        for size in range(0, len(data), 7):
            with pytest.raises(ValueError, match=name):
                io.read(saved(name, data[:size]))


@pytest.mark.parametrize("count", [9, 4_000_000_000])
def test_a_header_that_claims_too_much_is_refused_at_once(saved, tmp_path, count):
    files = [("a.ply", ply(e, count)) for e in PLY_ENCODINGS] + [
        ("a.pcd", pcd(e, count)) for e in PCD_ENCODINGS
    ]
    for name in ("a.las", "a.laz"):
        data = las(tmp_path / name)
        files.append((name, data[:107] + struct.pack("<I", count) + data[111:]))
    start = time.perf_counter()
    for name, data in files:
        with pytest.raises(ValueError, match=r"cut short|not a whole"):
            io.read(saved(name, data))
    assert time.perf_counter() - start < 5


def test_a_missing_reader_names_the_extra(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "lzf", None)
    with pytest.raises(ImportError, match=r"vicino\[io\]"):
        io.read(saved("a.pcd", pcd("binary_compressed")))


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("a.e57", "pdal"),
        ("a.PTX", "pdal"),
        ("a.bag", "pcl_ros"),
        ("a.mcap", "rosbags"),
        ("a.h5", "h5py"),
    ],
)
def test_other_formats_get_a_way_to_convert_them(saved, name, way):
    with pytest.raises(ValueError, match=way):
        io.read(saved(name, b""))


def test_the_benchmark():
    script = Path(__file__).parents[2] / "benchmarks/reading.py"
    options = ["--rows", "2000", "--runs", "1"]
    table = subprocess.check_output([sys.executable, script, *options], text=True)
    assert table.count(" points |") == 3
