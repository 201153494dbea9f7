"""What `io.write` writes loses nothing in silence, and other programs read it."""

import importlib.util
import itertools
import json
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest

from las_tiles import ORIGIN, command, ground, in_system, laspy, records, write_tile
from vicino import io

pytestmark = pytest.mark.filterwarnings("ignore::vicino.io._write.ConversionWarning")
needs_pdal = pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")

SUFFIXES = [".ply", ".pcd", ".las", ".laz", ".npy"]
TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">i4", ">f8"]
RGB = ["red", "green", "blue"]


def told(*arguments, **options):
    """Writes, and returns the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        io.write(*arguments, **options)
    assert all(issubclass(warning.category, UserWarning) for warning in caught)
    return [str(warning.message) for warning in caught]


def random_column(random, code, rows):
    """Any bits, small whole numbers, or fractions."""
    dtype, kind = np.dtype(code), random.integers(3)
    if dtype.kind == "b" or kind == 0:
        return random.integers(0, 2 if dtype.kind == "b" else 100, rows).astype(dtype)
    if dtype.kind == "f" and kind == 1:
        return random.random(rows).astype(dtype)
    values = random.integers(0, 256, rows * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "f":
        bits = values.view(dtype.str.replace("f", "u"))
        values[(bits >> (8 * dtype.itemsize - 6)) & 31 == 31] = np.nan  # no signalling ones
    return values


def exactly(values):
    return [value if value == value else None for value in values.tolist()]


def check_column(name, values, after, notes):
    """Follows what the notes say of a column, and finds its exact values there."""
    stored, factor, may_change_type = name, 1, False
    for note in notes:
        words = note.rstrip(".").replace(",", "").split()
        if note.startswith("The format's") and words[5] == stored:
            stored, factor, may_change_type = words[-2], 1, False
        elif note.startswith(f"{stored} is stored as "):
            is_type = words[-1] in np.sctypeDict
            stored, may_change_type = (stored, True) if is_type else (words[-1], may_change_type)
        elif note.startswith((f"{stored} is multiplied", f"{stored} is divided")):
            factor, may_change_type = float(words[4]) ** (1 if "mult" in note else -1), True
        elif f"so {stored} is stored as" in note and "and" in words:
            high, low = (after[word].astype(object) for word in (words[-4], words[-1]))
            assert (high * 2**32 + low).tolist() == values.tolist()
            return
        elif f"so {stored} is stored as" in note:
            may_change_type = True
    found = after[stored.lower()]
    assert exactly(found / factor if factor != 1 else found) == exactly(values), (name, notes)
    assert may_change_type or found.dtype == values.dtype.newbyteorder("="), (name, notes)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SUFFIXES, repeat=2)))
def test_random_columns_lose_nothing_untold(tmp_path, first, second):
    known = [*RGB, "alpha", "nx", "normal_y", "NormalZ", "intensity", "classification", "gps_time"]
    for seed in range(4):
        random = np.random.default_rng([seed, SUFFIXES.index(first), SUFFIXES.index(second)])
        rows = [0, 1, 40, 40][seed]
        points = (random.normal(size=(rows, 3)) * 30 + ORIGIN * (seed % 2)).astype(
            ["f4", "f8"][seed % 2]
        )
        names = [f"c{number}" for number in range(len(TYPES))]
        columns = {
            name: random_column(random, code, rows) for name, code in zip(names, TYPES, strict=True)
        }
        for name in [*random.permutation(known)[:7].tolist(), "强度", "a:b\0c", "long" * 10, "rgb"]:
            columns[name] = random_column(random, random.choice(TYPES), rows)
        scan, features = points, columns
        for number, suffix in enumerate([first, second, first]):
            path = tmp_path / f"{seed}-{number}{suffix}"
            notes = told(path, scan, features)
            scan, features = io.read(path), None
            np.testing.assert_allclose(scan.points, points, rtol=0, atol=1e-6)
            if "LAS rounds" not in str(notes):
                np.testing.assert_allclose(scan.points.astype(points.dtype), points, 1e-15, 1e-15)
            for name, values in columns.items():
                check_column(name, values, scan.columns, notes)
            points, columns = scan.points, scan.columns


@pytest.fixture
def cloud():
    random = np.random.default_rng(0)
    normals = random.normal(size=(3, 50)).astype("f4")
    columns = dict(zip(["nx", "ny", "nz"], normals / np.linalg.norm(normals, axis=0), strict=True))
    columns |= dict(zip(RGB, random.integers(0, 256, (3, 50), "u1"), strict=True))
    columns |= {
        "intensity": random.integers(0, 9999, 50, "u2"),
        "classification": np.full(50, 40, "u1"),
    }
    return ground(50).round(3), columns | {"echo": random.random(50), "label": np.arange(50) - 9}


def test_columns_go_to_the_fields_of_las(tmp_path, cloud):
    points, columns = cloud
    assert "red is multiplied by 256" in str(told(tmp_path / "a.las", points, columns))
    las = laspy.read(tmp_path / "a.las")
    assert (str(las.header.version), las.point_format.id) == ("1.4", 7)
    assert list(las.point_format.extra_dimension_names) == [
        "NormalX",
        "NormalY",
        "NormalZ",
        "echo",
        "label",
    ]
    np.testing.assert_array_equal(las.red, columns["red"].astype("u2") * 256)
    for name in ("intensity", "classification"):
        np.testing.assert_array_equal(las[name], columns[name])
    assert set(las.return_number) == set(las.number_of_returns) == {1}
    assert las.header.number_of_points_by_return[0] == 50


@pytest.mark.parametrize(("dtype", "full"), [("f4", 255), ("u2", 255), ("u2", 65280), ("f8", 1)])
def test_colours_of_any_depth_become_bytes(tmp_path, dtype, full):
    table = (np.array([[0, 51, 255], [102, 204, 0]]) / 255 * full).round(9).astype(dtype)
    io.write(tmp_path / "a.ply", np.zeros((2, 3)), table, ["R", "G", "B"])
    assert b"property uchar red\n" in (tmp_path / "a.ply").read_bytes()
    scan = io.read(tmp_path / "a.ply")
    assert (scan.names, scan.features.tolist()) == (RGB, [[0, 51, 255], [102, 204, 0]])


def test_the_commands_keep_types_and_say_what_goes(tmp_path, capsys):
    header = [
        "ply",
        "format ascii 1.0",
        "element vertex 20",
        *(f"property float {n}" for n in ["x", "y", "z", "nx"]),
    ]
    header += ["property uchar red", "element face 1", "property list uchar int vertex_indices"]
    rows = [f"{n % 5} {n // 5} 0 0.5 200" for n in range(20)]
    (tmp_path / "a.ply").write_text("\n".join([*header, "end_header", *rows, "3 0 1 2"]))
    assert command("normals --k 8", tmp_path / "a.ply", to=tmp_path / "b.ply") == 0
    said = capsys.readouterr().out
    assert all(s in said for s in ("1 face", "Replaced the column nx", "NormalX is stored as nx"))
    scan = io.read(tmp_path / "b.ply")
    assert scan.names == ["red", "nx", "ny", "nz", "curvature"]
    assert (scan.columns["red"].dtype, set(scan.columns["nz"])) == (np.uint8, {1})


@pytest.mark.parametrize("suffix", [".npy", ".pcd", ".laz"])
def test_time_stamps_survive_thinning(tmp_path, suffix):
    stamps = np.arange(9, dtype="u8") + np.uint64(1700000000123456789)
    np.save(tmp_path / "a.npy", np.rec.fromarrays([*ground(9).T, stamps], names="x,y,z,stamp"))
    assert command("thin --size 0.01", tmp_path / "a.npy", to=tmp_path / f"b{suffix}") == 0
    np.testing.assert_array_equal(
        io.read(tmp_path / f"b{suffix}").columns["stamp"], stamps, strict=True
    )


def test_a_table_without_names_stays_a_table(tmp_path):
    table = np.arange(20, dtype="f4").reshape(4, 5)
    assert told(tmp_path / "a.npy", table[:, :3], table[:, 3:]) == []
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), table, strict=True)


def test_a_las_scan_keeps_its_records_and_takes_changes(tmp_path):
    extras = {"echo width": np.arange(30, dtype="i2")}
    source = write_tile(
        tmp_path / "a.laz", ground(30), scale=1e-4, extras=extras, edit=in_system(32610)
    )
    before, scan = records(source), io.read(source)
    source.unlink()
    assert told(tmp_path / "b.las", scan) == []
    np.testing.assert_array_equal(records(tmp_path / "b.las"), before)
    assert "coordinate system" in str(told(tmp_path / "b.ply", scan))

    scan.points[:, 0] -= 5e5  # too far for the old offset
    scan.columns["echo width"][0] = 99
    io.write(tmp_path / "c.las", scan, {"Classification": np.full(30, 9), "new": np.ones(30)})
    las = laspy.read(tmp_path / "c.las")
    np.testing.assert_allclose(las.xyz, scan.points, rtol=0, atol=1e-9)
    assert (las["echo width"][0], set(las.classification), set(las["new"])) == (99, {9}, {1})
    assert (str(las.header.version), las.point_format.id) == ("1.4", 3)
    assert las.header.parse_crs().to_epsg() == 32610
    del scan.columns["echo width"]
    io.write(tmp_path / "d.las", scan)
    np.testing.assert_array_equal(records(tmp_path / "d.las")[:, 4:], before[:, 4:-2])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("a.xyz", [np.zeros((2, 3))], "must end in .npy"),
        ("a.copc.laz", [np.zeros((2, 3))], "name it a.laz"),
        ("a.ply", [np.zeros((3, 2))], r"points is float64 of shape \(3, 2\)"),
        ("a.ply", [np.zeros((2, 3)), np.zeros((3, 1))], "a row for each point"),
        ("a.ply", [np.zeros((2, 3)), {"a": ["b", "c"]}], "the column a is <U1"),
        ("a.ply", [np.zeros((2, 3)), np.zeros((2, 2)), ["a"]], "names has 1 entries"),
        ("a.ply", [np.zeros((2, 3)), np.zeros((2, 2)), ["a", "A"]], "more than case"),
        ("a.ply", [np.zeros((2, 3)), np.zeros((2, 2)), "ab"], "a list of strings"),
        ("a.las", [np.zeros((2, 3)), np.zeros((2, 342))], "at most 341"),
        ("a.las", [np.full((2, 3), 1e300)], "too large"),
    ],
)
def test_wrong_arguments_write_nothing(tmp_path, name, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        io.write(tmp_path / name, *arguments)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_is_replaced_only_on_request(tmp_path, suffix):
    (path := tmp_path / f"a{suffix}").write_text("old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        io.write(path, np.ones((1, 3)))
    assert path.read_text() == "old"
    io.write(path, np.ones((1, 3)), overwrite=True)
    assert io.read(path).points.tolist() == [[1, 1, 1]]


@needs_pdal
@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".laz"])
def test_pdal_reads_it_with_its_default_options(tmp_path, cloud, suffix):
    points, columns = cloud
    io.write(path := tmp_path / f"a{suffix}", points, columns)
    subprocess.run(
        ["pdal", "translate", path, out := tmp_path / "a.csv", "--writers.text.precision=9"],
        check=True,
    )
    read = np.genfromtxt(out, delimiter=",", names=True, case_sensitive="lower")
    expected = dict(zip("xyz", points.T, strict=True)) | columns
    if suffix == ".pcd":  # PDAL leaves PCL's colours packed
        expected["rgb"] = sum(
            expected.pop(name).astype(int) << 16 - 8 * n for n, name in enumerate(RGB)
        )
    for name, values in expected.items():
        found = read[{"nx": "normalx", "ny": "normaly", "nz": "normalz"}.get(name, name)]
        found = found / 256 if name in RGB and suffix in {".las", ".laz"} else found
        np.testing.assert_allclose(found, values, rtol=0, atol=1e-6, err_msg=name)


MESHLAB = """
import json, sys, pymeshlab
meshes = pymeshlab.MeshSet()
meshes.load_new_mesh(sys.argv[1])
mesh = meshes.current_mesh()
tables = mesh.vertex_matrix(), mesh.vertex_normal_matrix(), mesh.vertex_color_matrix()
print(json.dumps([table.tolist() for table in tables]))
"""


@pytest.mark.skipif(not importlib.util.find_spec("pymeshlab"), reason="MeshLab is not installed")
def test_meshlab_finds_colours_and_normals(tmp_path, cloud):
    """They come from LAS, with 16 bits and other names."""
    points, columns = cloud
    io.write(tmp_path / "a.las", points, columns)
    io.write(tmp_path / "a.ply", io.read(tmp_path / "a.las"))
    output = subprocess.check_output([sys.executable, "-c", MESHLAB, tmp_path / "a.ply"])
    vertices, normals, colours = map(np.array, json.loads(output.splitlines()[-1]))
    np.testing.assert_allclose(vertices, points, rtol=0, atol=1e-6)
    np.testing.assert_allclose(normals.T, [columns[name] for name in ("nx", "ny", "nz")], atol=1e-6)
    np.testing.assert_allclose(colours.T[:3] * 255, [columns[name] for name in RGB], atol=1e-3)
