"""However a survey is cut, the result is that of all its points in memory."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
    in_system,
    laspy,
    names_in,
    records,
    write_strips,
    write_tile,
)
from vicino._cli import main, picture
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
            withheld=0.3,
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
        options += " --classes 1,2,7 --skip-classes 7"
        counts = np.isin(column(tmp_path / "in", "classification"), [1, 2])
        counts &= column(tmp_path / "in", "withheld") == 0
    else:
        options += " --no-skip-withheld"

    class Case:
        source, out = tmp_path / "in", tmp_path / "out"

        def run(self, words):
            assert command(words + options, self.source, to=self.out) == 0
            assert names_in(self.out) == names_in(self.source)

    case = Case()
    vars(case).update(
        random=random, points=points, counts=counts, memory=memory, client=client, options=options
    )
    return case


def test_pool(case):
    radius, axes = case.random.choice([0, 1, 2, 3.3]), case.random.choice([2, 3])
    reduce = case.random.choice(["min", "max", "sum", "mean"])
    flat = " --flat" * int(axes == 2)
    case.run(f"pool --radius {radius} --features z,intensity --reduce {reduce}{flat}")
    features = np.column_stack([case.points[:, 2], column(case.source, "intensity")])[case.counts]
    points = case.points[:, :axes]
    expected, counts = vicino.ball_pool(
        points[case.counts], points, features, radius, reduce=str(reduce), return_counts=True
    )
    expected[counts == 0] = 0 if reduce == "sum" else np.nan
    found = np.column_stack([column(case.out, f"{reduce}_{name}") for name in ("z", "intensity")])
    np.testing.assert_allclose(found, expected, rtol=0 if reduce in {"min", "max"} else 1e-13)
    for path in case.source.iterdir():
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
    millimetres = np.rint(case.points[case.counts, :axes] * 1000).astype(int)
    cells = millimetres // int(size * 1000)
    kept = np.zeros(len(case.points), bool)
    kept[np.flatnonzero(case.counts)[np.unique(cells, axis=0, return_index=True)[1]]] = True
    for path in sorted(case.source.iterdir()):
        before = records(path)
        of_tile, kept = np.split(kept, [len(before)])
        np.testing.assert_array_equal(records(case.out / path.name), before[of_tile])


def test_apply(case):
    def first_nearby(points, features, core):
        first = vicino.ball_query(points[:, :2], points[core, :2], 2.0, 1)[0][:, 0]
        return {"First": features[first, 0], "user_data": (first >= 0) * 7}

    options = {"columns": ["Intensity"], "memory": case.memory, "scheduler": case.client}
    vicino.survey.apply(
        first_nearby, case.source, case.out, margin=2, skip_withheld=False, **options
    )
    whole = first_nearby(case.points, column(case.source, "intensity")[:, None], slice(None))
    for name, values in whole.items():
        np.testing.assert_array_equal(column(case.out, name), values)


@pytest.mark.parametrize("case", [0, 1, 2, 8], indirect=True)
def test_apply_drops_and_moves_points_and_hides_withheld_ones(case):
    def crowded(points, features, core):
        ones = np.ones((len(points), 1))
        count = vicino.ball_pool(points, points[core], ones, 2.0, reduce="sum")[:, 0]
        return {
            "keep": count > 1,
            "Z": points[core, 2] - 100,
            "count": count,
            "user_data": count > 2,
        }

    options = {"memory": case.memory, "scheduler": case.client}
    vicino.survey.apply(crowded, case.source, case.out, margin=2, **options)
    seen = column(case.source, "withheld") == 0
    whole = crowded(case.points[seen], None, slice(None))
    expected = {
        "keep": np.ones(len(seen), bool),
        "Z": case.points[:, 2].copy(),
        "count": np.full(len(seen), np.nan),
        "user_data": column(case.source, "user_data"),
    }
    for name, values in whole.items():
        expected[name][seen] = values
    kept = expected["keep"]
    np.testing.assert_allclose(column(case.out, "z"), expected["Z"][kept], rtol=0, atol=1e-9)
    for name in ("count", "user_data"):
        np.testing.assert_array_equal(column(case.out, name), expected[name][kept])
    np.testing.assert_array_equal(column(case.out, "X"), column(case.source, "X")[kept])


@pytest.mark.parametrize("case", [0, 1, 2, 3, 5, 9], indirect=True)
def test_pool_around_another_survey(case, tmp_path):
    """The epochs' tiles share names, and only the input has the pooled column."""
    queries, epoch = case.source, tmp_path / "epoch"
    for number in range(2):
        write_tile(
            epoch / f"{number}.laz",
            ground(700, number),
            withheld=0.2,
            extras={"echo": np.arange(700.0)},
        )
    reduce, axes = case.random.choice(["min", "max", "sum", "mean"]), case.random.choice([2, 3])
    words = f"pool {epoch} --radius 3 --features echo,z --reduce {reduce}" + " --flat" * int(
        axes == 2
    )
    assert command(f"{words}{case.options} --queries", queries, to=case.out) == 0
    assert names_in(case.out) == names_in(queries)

    points, used = column(epoch, "xyz"), np.ones(1400, bool)
    if "--classes" in case.options:
        used = np.isin(column(epoch, "classification"), [1, 2]) & (column(epoch, "withheld") == 0)
    features = np.column_stack([column(epoch, "echo"), points[:, 2]])[used]
    expected, counts = vicino.ball_pool(
        points[used, :axes],
        case.points[:, :axes],
        features,
        3,
        reduce=str(reduce),
        return_counts=True,
    )
    expected[counts == 0] = 0 if reduce == "sum" else np.nan
    found = np.column_stack([column(case.out, f"{reduce}_{name}") for name in ("echo", "z")])
    np.testing.assert_allclose(found, expected, rtol=1e-13)
    for path in queries.iterdir():
        before = records(path)
        np.testing.assert_array_equal(records(case.out / path.name)[:, : before.shape[1]], before)

    np.save(tmp_path / "queries.npy", case.points)
    words += re.sub(r" --scheduler \S+", "", case.options)
    assert command(f"{words} --queries", tmp_path / "queries.npy", to=tmp_path / "a.npy") == 0
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, rtol=1e-13)


@pytest.fixture(params=["here", "dask"])
def recipe(request, tmp_path, monkeypatch):
    """Runs the commands and the code under a heading of the manual, in many small pieces."""
    client = request.getfixturevalue("client") if request.param == "dask" else None
    small = partial(vicino.survey.apply, memory="1M", scheduler=client)
    monkeypatch.setattr(vicino.survey, "apply", small)
    monkeypatch.chdir(tmp_path)
    options = ["--memory", "200K", "--device", "cpu"]
    options += ["--scheduler", client.scheduler.address] if client else []

    def run(heading):
        page = (Path(__file__).parents[2] / "docs/surveys.md").read_text()
        section = page.partition(f"### {heading}\n")[2].partition("\n##")[0]
        for language, code in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
            if language == "sh":
                assert main([*code.split()[1:], *options]) == 0
            else:
                exec(code, {"np": np, "vicino": vicino})

    return run


def write_slope(folder, above, strips=3, seed=0):
    """Ground of class 2 that rises by 1 in 10, and points so far `above` it, of class 6."""
    points = ground(len(above), seed)
    points = points[points[:, 0].argsort()]
    points[:, 2] = 800 + (points[:, 0] - ORIGIN[0]) / 10 + above
    for number, part in enumerate(np.array_split(np.arange(len(points)), strips)):
        classes = np.where(above[part] == 0, 2, 6)
        write_tile(
            folder / f"{number}.laz",
            points[part],
            edit=lambda cloud, c=classes: setattr(cloud, "classification", c),
        )
    return column(folder, "xyz")


def test_the_recipe_for_noise(recipe, tmp_path):
    above = np.where(np.arange(20000) % 999 == 0, 30.0 + np.arange(20000) / 100, 0)
    points = write_slope(tmp_path / "tiles", above)
    recipe("Removing noise")
    counts = (vicino.knn(points, points, 4, max_distance=2)[0] >= 0).sum(1)
    assert (counts[above > 0] == 1).all()
    assert (counts[above == 0] == 4).mean() > 0.99
    np.testing.assert_array_equal(column(tmp_path / "clean", "xyz"), points[counts == 4])


def test_the_recipe_for_heights(recipe, tmp_path):
    above = np.where(np.arange(8000) % 3 == 0, 12.0, 0)
    points = write_slope(tmp_path / "tiles", above)
    recipe("Normalising heights")
    heights = column(tmp_path / "heights", "z")
    np.testing.assert_allclose(heights[above == 0], 0, atol=1e-9)
    np.testing.assert_allclose(heights, above, atol=0.3)
    np.testing.assert_array_equal(column(tmp_path / "heights", "elevation"), points[:, 2])


def test_the_recipe_for_epochs(recipe, tmp_path):
    old = write_slope(tmp_path / "2019", np.zeros(6000), strips=2, seed=1)
    above = np.where(np.arange(6000) > 4000, 5.0, 0)
    new = write_slope(tmp_path / "2024", above)
    recipe("Comparing two epochs")
    change = column(tmp_path / "change", "change")
    has_old = vicino.knn(old[:, :2], new[:, :2], 1, max_distance=1.5)[0][:, 0] >= 0
    assert 0.9 < has_old.mean() < 1
    np.testing.assert_allclose(change, np.where(has_old, above, np.nan), atol=0.17)


def test_a_survey_that_fits_one_worker_is_still_shared(tmp_path, client):
    source = write_tile(tmp_path / "in.laz", ground(210_000, size=400))
    words = "pool --radius 2 --features intensity,y --memory 1G"
    assert command(words, source, to=tmp_path / "here.laz") == 0
    with pytest.importorskip("distributed").get_task_stream(client) as stream:
        address = client.scheduler.address
        assert command(f"{words} --scheduler {address}", source, to=tmp_path / "shared.laz") == 0
    kinds = [task["key"].partition("-")[0] for task in stream.data]
    assert (kinds.count("read_blocks"), kinds.count("process")) == (5, 4)
    assert (tmp_path / "shared.laz").read_bytes() == (tmp_path / "here.laz").read_bytes()
    points = column(source, "xyz")
    expected = vicino.ball_pool(points, points, points[:, 1:2], 2)
    np.testing.assert_array_equal(column(tmp_path / "here.laz", "max_y"), expected[:, 0])


def test_a_killed_worker_loses_nothing(tmp_path, client):
    def die_once(points, features, core):
        if points[core, 0].min() > ORIGIN[0] + 40 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), 9)
        return {"twice": 2 * points[core, 2]}

    source, out = write_strips(tmp_path / "in"), tmp_path / "out"
    vicino.survey.apply(die_once, source, out, margin=1, memory="200K", scheduler=client)
    assert (tmp_path / "died").exists()
    assert names_in(out) == names_in(source)
    np.testing.assert_array_equal(column(out, "twice"), 2 * column(source, "z"))


@pytest.mark.gpu
@pytest.mark.parametrize("words", ["pool --radius 3 --features z", "normals --k 17"])
def test_a_gpu_gives_the_same(tmp_path, words):
    source = write_strips(tmp_path / "in")
    for device in ("cpu", "cuda"):
        rest = [str(source), "--memory", "200K", "--device", device, "-o", str(tmp_path / device)]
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
    source = write_tile(tmp_path / "a.laz", ground(99), form=7, extras=extras, edit=edit)
    data = bytearray(source.read_bytes().replace(b"cope", b"copc"))
    data[179:227] = bytes(48)  # wrong bounds
    source.write_bytes(data)

    assert command("pool --radius 9 --features width", source, to=tmp_path / f"b{suffix}") == 0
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
    source, out = write_tile(tmp_path / "a.laz", ground(50), extras=extras), tmp_path / "b.laz"
    assert command("pool --radius 0 --features z --reduce min", source, to=out) == 0
    assert "Replaced the column min_z." in capsys.readouterr().out
    np.testing.assert_array_equal(column(out, "min_z"), column(source, "z"), strict=True)
    np.testing.assert_array_equal(column(out, "after"), extras["after"])


@pytest.mark.parametrize("words", ["pool --radius 3", "normals --k 9", "thin --size 4"])
def test_pictures(tmp_path, words):
    path = tmp_path / "out" / "map.png"
    source = write_strips(tmp_path / "in")
    assert command(f"{words} --picture {path}", source, to=tmp_path / "out") == 0
    assert len(np.unique(np.asarray(Image.open(path)).reshape(-1, 3), axis=0)) > 50


@pytest.mark.parametrize("name", ["out", "b.npy"])
def test_a_flat_survey_is_drawn_whole_from_above_and_to_scale(tmp_path, name):
    points = ground(4000) * (4, 1, 1) - ORIGIN * (3, 0, 0)
    source, path = write_tile(tmp_path / "a.laz", points), tmp_path / "map.png"
    assert command(f"thin --size 1 --picture {path}", source, to=tmp_path / name) == 0
    painted = (np.asarray(Image.open(path)) != picture.BACKGROUND).any(-1)
    rows, columns = painted[: picture.HEIGHT].nonzero()
    assert 0 < columns.min() < columns.max() < picture.WIDTH - 1
    assert np.ptp(columns) / np.ptp(rows) == pytest.approx(4, rel=0.03)
    bar = painted[picture.HEIGHT + 48, 600:900].sum()
    assert bar / np.ptp(columns) * 400 == pytest.approx(50, rel=0.03)


def test_other_formats(tmp_path):
    points = ground(500)
    np.save(source := tmp_path / "a.npy", np.column_stack([points, np.arange(500)]))
    assert command("normals --k 9", source, to=tmp_path / "b.ply") == 0
    scan = vicino.io.read(tmp_path / "b.ply")
    assert scan.names == ["column4", "nx", "ny", "nz", "curvature"]
    np.testing.assert_array_equal(scan.features[:, 1:4], vicino.normals(points, points, k=9)[0])
    assert command("thin --size 20", source, to=tmp_path / "b.npy") == 0
    firsts = np.sort(np.unique(np.floor(points / 20), axis=0, return_index=True)[1])
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), np.load(source)[firsts])


def test_memory_does_not_grow_with_the_survey(tmp_path):
    """A small process starts each run, since a child inherits its parent's peak."""
    peak = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"

    def mebibytes(count):
        source = write_tile(tmp_path / f"{count}.las", ground(count, size=count**0.5))
        words = f"-m vicino pool {source} --radius 1 --features z --memory 8M --device cpu -o"
        run = [sys.executable, *words.split(), tmp_path / f"{count}.out.las"]
        return int(subprocess.check_output([sys.executable, "-c", peak, *run]).split()[-1]) / 1024

    with ThreadPoolExecutor() as pool:
        small, large = pool.map(mebibytes, [100, 600_000])
    assert large - small < 16


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")
def test_pdal_reads_the_output_and_finds_the_same_normals(tmp_path):
    source = write_tile(tmp_path / "a.laz", ground(3000), scale=0.0001, edit=in_system(32610))
    assert command("normals --k 17 --memory 200K", source, to=tmp_path / "b.laz") == 0

    def through_pdal(path, *options):
        out = tmp_path / "pdal.csv"
        options += ("--writers.text.precision=12",)
        subprocess.run(["pdal", "translate", path, out, *options], check=True)
        return np.genfromtxt(out, delimiter=",", names=True)

    theirs = through_pdal(source, "normal", "--filters.normal.knn=16")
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
