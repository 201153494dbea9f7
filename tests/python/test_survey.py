"""However a survey is cut, the result is that of all its points in memory."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vicino
from las_tiles import (
    ORIGIN,
    column,
    command,
    ground,
    laspy,
    names_in,
    records,
    write_strips,
    write_tile,
)
from vicino._cli import main
from vicino.io._las_file import LasFile

NORMALS = ["NormalX", "NormalY", "NormalZ", "Curvature"]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def write_random_survey(folder, random):
    """Uneven and shuffled, with ties, an outlier, a sliver, an empty tile and overlaps."""
    station = ORIGIN + 30 + random.normal(size=(120, 3)) * 0.5
    lattice = (ground(500, random.integers(99), 25) + np.array([60, 0, 0])).round()
    points = np.vstack([ground(1500, random.integers(99)), station, lattice, [ORIGIN + 9e4]])
    points = random.permutation(points)
    along = points[:, :2] @ random.normal(size=2) + random.normal(size=len(points))
    cuts = np.quantile(along, [0.001, *np.sort(random.uniform(0.01, 1, random.integers(4)))])
    tiles = np.searchsorted(cuts, along)
    for number, name in enumerate(random.permutation(len(cuts) + 2)):
        write_tile(
            folder / f"{name}.{random.choice(['las', 'laz'])}",
            points[tiles == number],
            scale=random.choice([0.25, 0.01, 0.001], 3),
            offset=ORIGIN + random.integers(-999, 999, 3),
            form=int(random.choice([0, 1, 3, 6, 8])),
        )


@pytest.fixture(params=range(10))
def case(request, tmp_path):
    """The last seeds run on Dask."""
    random = np.random.default_rng(request.param)
    write_random_survey(tmp_path / "in", random)
    client = request.getfixturevalue("client") if request.param >= 8 else None
    memory = f"{int(2 ** random.uniform(7.5, 11))}K"
    options = f" --memory {memory}" + (f" --scheduler {client.scheduler.address}" if client else "")
    points = column(tmp_path / "in", "xyz")
    counts = np.ones(len(points), bool)
    if request.param % 2:
        options += " --classes 1,2,7 --skip-classes 7 --skip-withheld"
        counts = np.isin(column(tmp_path / "in", "classification"), [1, 2])
        counts &= column(tmp_path / "in", "withheld") == 0

    class Case:
        given, out = tmp_path / "in", tmp_path / "out"

        def run(self, words):
            assert command(words + options, self.given, to=self.out) == 0
            assert names_in(self.out) == names_in(self.given)

    case = Case()
    vars(case).update(random=random, points=points, counts=counts, memory=memory, client=client)
    return case


def test_pool(case):
    radius, axes = case.random.choice([0, 1, 2, 3.3]), case.random.choice([2, 3])
    reduce = case.random.choice(["min", "max", "sum", "mean"])
    flat = " --flat" * int(axes == 2)
    case.run(f"pool --radius {radius} --features z,intensity --reduce {reduce}{flat}")
    features = np.column_stack([case.points[:, 2], column(case.given, "intensity")])[case.counts]
    points = case.points[:, :axes]
    expected, counts = vicino.ball_pool(
        points[case.counts], points, features, radius, reduce=str(reduce), return_counts=True
    )
    expected[counts == 0] = 0 if reduce == "sum" else np.nan
    found = np.column_stack([column(case.out, f"{reduce}_{name}") for name in ("z", "intensity")])
    np.testing.assert_allclose(found, expected, rtol=0 if reduce in {"min", "max"} else 1e-13)
    for path in case.given.iterdir():
        before = records(path)
        np.testing.assert_array_equal(records(case.out / path.name)[:, : before.shape[1]], before)


def test_normals(case):
    choices = [{"k": 17}, {"k": 5}, {"k": 40}, {"radius": 3}, {"k": 9, "radius": 2}]
    options = choices[case.random.integers(len(choices))]
    viewpoint = ORIGIN + np.array([50.1, 40.3, 90])
    words = " ".join(f"--{name} {value}" for name, value in options.items())
    case.run(f"normals {words} --viewpoint {','.join(map(str, viewpoint))}")
    expected = vicino.normals(
        case.points[case.counts], case.points, viewpoint=tuple(viewpoint), **options
    )
    found = np.column_stack([column(case.out, name) for name in NORMALS])
    np.testing.assert_allclose(found[:, 3], expected[1], atol=1e-9)
    # A ball's sums have no fixed order, and a line's normal is any of many.
    agree = np.isclose(found[:, :3], expected[0], atol=1e-9, equal_nan=True).all(1)
    assert agree.all() if "k" in options else agree[expected[1] > 1e-6].mean() > 0.995


def test_thin(case):
    size, axes = case.random.choice([0.5, 3, 40]), case.random.choice([2, 3])
    case.run(f"thin --size {size}" + " --flat" * int(axes == 2))
    cells = np.floor(case.points[case.counts, :axes] / size)
    kept = np.zeros(len(case.points), bool)
    kept[np.flatnonzero(case.counts)[np.unique(cells, axis=0, return_index=True)[1]]] = True
    for path in sorted(case.given.iterdir()):
        before = records(path)
        own, kept = np.split(kept, [len(before)])
        np.testing.assert_array_equal(records(case.out / path.name), before[own])


def test_apply(case):
    def first_nearby(points, features, own):
        first = vicino.ball_query(points[:, :2], points[own, :2], 2.0, 1)[0][:, 0]
        return {"First": features[first, 0], "user_data": (first >= 0) * 7}

    options = {"columns": ["Intensity"], "memory": case.memory, "scheduler": case.client}
    vicino.survey.apply(first_nearby, case.given, case.out, margin=2, **options)
    whole = first_nearby(case.points, column(case.given, "intensity")[:, None], slice(None))
    for name, values in whole.items():
        np.testing.assert_array_equal(column(case.out, name), values)


def test_a_survey_that_fits_one_worker_is_still_shared(tmp_path, client):
    given = write_tile(tmp_path / "in.laz", ground(210_000, size=400))
    words = "pool --radius 2 --features intensity,y --memory 1G"
    assert command(words, given, to=tmp_path / "here.laz") == 0
    with pytest.importorskip("distributed").get_task_stream(client) as stream:
        address = client.scheduler.address
        assert command(f"{words} --scheduler {address}", given, to=tmp_path / "shared.laz") == 0
    kinds = [task["key"].partition("-")[0] for task in stream.data]
    assert (kinds.count("read_blocks"), kinds.count("process")) == (5, 4)
    assert (tmp_path / "shared.laz").read_bytes() == (tmp_path / "here.laz").read_bytes()
    points = column(given, "xyz")
    expected = vicino.ball_pool(points, points, points[:, 1:2], 2)
    np.testing.assert_array_equal(column(tmp_path / "here.laz", "max_y"), expected[:, 0])


def test_a_killed_worker_loses_nothing(tmp_path, client):
    def die_once(points, features, own):
        if points[own, 0].min() > ORIGIN[0] + 40 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), 9)
        return {"twice": 2 * points[own, 2]}

    given, out = write_strips(tmp_path / "in"), tmp_path / "out"
    vicino.survey.apply(die_once, given, out, margin=1, memory="200K", scheduler=client)
    assert (tmp_path / "died").exists()
    assert names_in(out) == names_in(given)
    np.testing.assert_array_equal(column(out, "twice"), 2 * column(given, "z"))


@pytest.mark.gpu
@pytest.mark.parametrize("words", ["pool --radius 3 --features z", "normals --k 17"])
def test_a_gpu_gives_the_same(tmp_path, words):
    given = write_strips(tmp_path / "in")
    for device in ("cpu", "cuda"):
        rest = [str(given), "--memory", "200K", "--device", device, "-o", str(tmp_path / device)]
        assert main([*words.split(), *rest]) == 0
    name = "max_z" if "pool" in words else "NormalZ"
    np.testing.assert_allclose(column(tmp_path / "cuda", name), column(tmp_path / "cpu", name))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_other_records_keep_their_bytes(tmp_path, suffix):
    """laspy would correct this count of GeoTIFF keys, and PDAL then finds no system."""
    keys = np.array([1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32610, 0, 0, 0, 0], "<u2").tobytes()

    def edit(cloud):
        cloud.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", keys))
        cloud.vlrs.append(laspy.VLR("cope", 1, "", bytes(160)))  # laspy refuses to write "copc"
        cloud.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("own", 7, "notes", b"\1\2" * 40000)])

    extras = {"Width": np.arange(99, dtype="i2")}
    given = write_tile(tmp_path / "a.laz", ground(99), form=7, extras=extras, edit=edit)
    data = bytearray(given.read_bytes().replace(b"cope", b"copc"))
    data[179:227] = bytes(48)  # wrong bounds
    given.write_bytes(data)

    assert command("pool --radius 9 --features width", given, to=tmp_path / f"b{suffix}") == 0
    after = LasFile(tmp_path / f"b{suffix}")
    assert after.data_of(("LASF_Projection", 34735)) == [keys]
    assert after.data_of(("own", 7)) == [b"\1\2" * 40000]
    assert after.data_of(("copc", 1)) == []
    assert after.bytes_at(0, 94) == data[:94]
    result = laspy.read(after.path)
    assert result.header.are_points_compressed == (suffix == ".laz")
    assert list(result.point_format.extra_dimension_names) == ["Width", "max_width"]
    np.testing.assert_array_equal(result.header.maxs, result.xyz.max(0))
    np.testing.assert_array_equal(result["Width"], extras["Width"])


def test_a_column_of_the_same_name_is_replaced(tmp_path, capsys):
    extras = {"min_z": np.zeros(50, "f4"), "after": np.arange(50, dtype="u1")}
    given, out = write_tile(tmp_path / "a.laz", ground(50), extras=extras), tmp_path / "b.laz"
    assert command("pool --radius 0 --features z --reduce min", given, to=out) == 0
    assert "Replaced the column min_z." in capsys.readouterr().out
    np.testing.assert_array_equal(column(out, "min_z"), column(given, "z"), strict=True)
    np.testing.assert_array_equal(column(out, "after"), extras["after"])


@pytest.mark.parametrize("words", ["pool --radius 3", "normals --k 9", "thin --size 4"])
def test_pictures(tmp_path, words):
    picture = tmp_path / "out" / "map.png"
    given = write_strips(tmp_path / "in")
    assert command(f"{words} --picture {picture}", given, to=tmp_path / "out") == 0
    assert len(np.unique(np.asarray(Image.open(picture)).reshape(-1, 3), axis=0)) > 50


def test_other_formats(tmp_path):
    points = ground(500)
    np.save(given := tmp_path / "a.npy", np.column_stack([points, np.arange(500)]))
    assert command("normals --k 9", given, to=tmp_path / "b.ply") == 0
    scan = vicino.io.read(tmp_path / "b.ply")
    assert scan.names == ["column4", *map(str.lower, NORMALS)]
    np.testing.assert_array_equal(scan.features[:, 1:4], vicino.normals(points, points, k=9)[0])
    assert command("thin --size 20", given, to=tmp_path / "b.npy") == 0
    firsts = np.sort(np.unique(np.floor(points / 20), axis=0, return_index=True)[1])
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), np.load(given)[firsts])


def test_memory_does_not_grow_with_the_survey(tmp_path):
    """A small process starts each run, since a child inherits its parent's peak."""
    peak = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"

    def mebibytes(count):
        given = write_tile(tmp_path / f"{count}.las", ground(count, size=count**0.5))
        words = f"-m vicino pool {given} --radius 1 --features z --memory 8M --device cpu -o"
        run = [sys.executable, *words.split(), tmp_path / f"{count}.out.las"]
        return int(subprocess.check_output([sys.executable, "-c", peak, *run]).split()[-1]) / 1024

    with ThreadPoolExecutor() as pool:
        small, large = pool.map(mebibytes, [100, 600_000])
    assert large - small < 16


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")
def test_pdal_reads_the_output_and_finds_the_same_normals(tmp_path):
    def edit(cloud):
        cloud.header.add_crs(pytest.importorskip("pyproj").CRS.from_epsg(32610))

    given = write_tile(tmp_path / "a.laz", ground(3000), scale=0.0001, edit=edit)
    assert command("normals --k 17 --memory 200K", given, to=tmp_path / "b.laz") == 0

    def through_pdal(path, *options):
        out = tmp_path / "pdal.csv"
        options += ("--readers.las.use_eb_vlr=true", "--writers.text.precision=12")
        subprocess.run(["pdal", "translate", path, out, *options], check=True)
        return np.genfromtxt(out, delimiter=",", names=True)

    theirs = through_pdal(given, "normal", "--filters.normal.knn=16")
    ours = through_pdal(tmp_path / "b.laz")
    assert sorted(ours.dtype.names) == sorted(theirs.dtype.names)
    for name in ours.dtype.names:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5 * (name in NORMALS), rtol=0)
    assert b"32610" in subprocess.check_output(["pdal", "info", "--metadata", tmp_path / "b.laz"])


def test_the_benchmark(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks/surveys.py"
    options = [write_tile(tmp_path / "a.laz", ground(500)), "--copies", "4", "--runs", "1"]
    table = subprocess.check_output([sys.executable, script, *options], text=True)
    assert "2,000 points" in table
    assert table.count("| `vicino ") == 3
