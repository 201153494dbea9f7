import re
import time

import numpy as np
import pytest
from PIL import Image

import oracle
from vicino import _core, ball_pool, io
from vicino._cli import main, scans
from vicino._cli.picture import BACKGROUND, HEIGHT
from vicino._progress import Progress
from vicino.survey import _operations


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = np.random.default_rng(0).random((3000, 4), np.float32)
    table[5, 1] = np.nan
    table.tofile("scan.bin")
    return table


def run(command):
    return main([*command.split(), *["--overwrite"] * command.startswith("pool")])


def expected(table, queries, reduce="max"):
    values, counts = oracle.ball_pool(table[:, :3], queries[:, :3], table[:, 3:], 0.1, reduce)
    values[counts == 0] = np.nan
    return values, counts


def test_every_point_is_a_query(scan, device):
    assert run(f"pool scan.bin --radius 0.1 --device {device} -o out.npy --picture out.png") == 0
    np.testing.assert_array_equal(np.load("out.npy"), expected(scan, scan)[0], strict=True)
    with Image.open("out.png") as picture:
        assert (np.asarray(picture)[:HEIGHT] != BACKGROUND).any(-1).mean() > 0.03


def test_queries_by_number_and_from_a_file(scan):
    np.save("queries.npy", scan[:9, :3])
    assert run("pool scan.bin --radius 0.1 --queries queries.npy --reduce min -o out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy"), expected(scan, scan[:9], "min")[0])
    assert run("pool scan.bin --radius 0.1 --queries 2999 -o out.npy") == 0
    order = oracle.farthest_points(scan[:, :3], 2999)
    np.testing.assert_array_equal(np.load("out.npy"), expected(scan, scan[order])[0])


@pytest.mark.parametrize("dtype", ["<f8", ">f4"])
def test_npy_as_people_save_it(scan, device, dtype):
    table = np.asfortranarray(np.hstack([scan, -scan]), dtype)
    with open("SCAN.NPY", "wb") as file:  # noqa: PTH123
        np.save(file, table)
    assert run(f"pool SCAN.NPY --radius 0.1 --device {device} -o out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy"), expected(table, table)[0])


def test_without_features_the_points_are_counted(scan):
    np.save("xyz.npy", scan[:, :3])
    assert run("pool xyz.npy --radius 0.1 -o out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy")[:, 0], expected(scan, scan)[1])


@pytest.mark.parametrize("table", [np.zeros((0, 4)), np.ones((1, 4)), np.full((3, 4), np.nan)])
def test_degenerate_scans_are_drawn(table, tmp_path):
    np.save("odd.npy", table)
    assert run("pool odd.npy --radius 1 -o out.npy --picture out.png") == 0
    assert np.load("out.npy").shape == (len(table), 1)
    assert (tmp_path / "out.png").stat().st_size > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.bin", "No such file"),
        ("short.bin", "cut short"),
        ("short.npy", "not a whole .npy"),
        ("objects.npy", "not a whole .npy"),
        ("flat.npy", "one row a point"),
        ("scan.e57", "must end in one of .ply"),
        ("scan.bin --features colour", "the columns are: x, y, z, intensity"),
        ("scan.bin --columns 7", "7 float32 columns"),
        ("scan.bin --radius -1", "radius is -1"),
        ("scan.bin --queries 0", "from 1 to 2999"),
        ("scan.bin --device tpu", "--device is 'tpu'"),
        ("scan.bin --picture nowhere/out.png", "folder that exists"),
        ("scan.bin -o out.txt", "must end in .npy"),
        ("flat.npy -o flat.npy", "also an input"),
    ],
)
def test_bad_input_keeps_the_old_output(scan, tmp_path, capsys, arguments, message):
    np.save("flat.npy", scan.ravel())
    np.save("objects.npy", scan.astype(object))
    (tmp_path / "short.bin").write_bytes(scan.tobytes()[:-4])
    (tmp_path / "short.npy").write_bytes((tmp_path / "flat.npy").read_bytes()[:-4])
    (tmp_path / "out.npy").write_text("old")
    assert run(f"pool --radius 0.1 -o out.npy {arguments}") == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "out.npy").read_text() == "old"


def test_a_late_failure_leaves_no_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(scans, "draw", fail)
    assert run("pool scan.bin --radius 0.1 -o out.npy --picture out.png") != 0
    assert [path.name for path in tmp_path.iterdir()] == ["scan.bin"]


def test_features_and_columns_are_chosen_by_name(scan):
    assert run("pool scan.bin --radius 0.1 --columns t,X,y,z --features Z,t -o out.npy") == 0
    table = scan[:, [1, 2, 3, 3, 0]]
    np.testing.assert_array_equal(np.load("out.npy"), expected(table, table)[0])
    assert run("pool scan.bin --radius 0.1 --features none -o out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy")[:, 0], expected(scan, scan)[1])


@pytest.mark.parametrize("suffix", ["ply", "las", "laz"])
def test_map_coordinates_survive_the_output(scan, suffix):
    if suffix != "ply":
        pytest.importorskip("laspy")
    table = scan + np.array([5e5, 5e6, 0, 0])
    np.savetxt("map.csv", table, delimiter=",", header='x,y,z,"a b: c"', comments="")
    assert run(f"pool map.csv --radius 0.1 -o out.{suffix}") == 0
    result = io.read(f"out.{suffix}")
    kept = np.isfinite(table).all(1) | (suffix == "ply")
    np.testing.assert_allclose(result.points, table[kept, :3], rtol=0, atol=1e-8)
    assert result.names[-1] == "max_a_b_c"
    np.testing.assert_array_equal(result.features[:, -1:], expected(table, table)[0][kept])


@pytest.mark.parametrize(("point_format", "extended"), [(3, False), (6, False), (6, True)])
def test_las_keeps_its_coordinate_system(point_format, extended):
    laspy, pyproj = map(pytest.importorskip, ["laspy", "pyproj"])
    cloud = laspy.create(point_format=point_format)
    cloud.header.add_crs(pyproj.CRS(32610))
    if extended:
        cloud.evlrs = laspy.vlrs.vlrlist.VLRList([cloud.vlrs.pop()])
    cloud.x, cloud.y, cloud.z = [500000.01, 500000.02], [4900000.0] * 2, [1.0] * 2
    cloud.intensity = [3, 9]
    cloud.write("in.laz")
    assert run("pool in.laz --radius 1 --features intensity -o out.las") == 0
    result = laspy.read("out.las")
    assert result.header.parse_crs().to_epsg() == 32610
    assert result.xyz.tolist() == cloud.xyz.tolist()
    assert list(result.max_intensity) == [9, 9]


def test_long_work_goes_in_steps_and_shows_progress(scan, monkeypatch, capsys):
    def slowly(*arguments, **options):
        time.sleep(0.02)
        return ball_pool(*arguments, **options)

    monkeypatch.setattr(_operations, "ball_pool", slowly)
    monkeypatch.setattr(_operations, "FIRST_STEP", 7)
    monkeypatch.setattr(Progress, "PAUSE", 0.001)
    assert run("pool scan.bin --radius 0.1 -o out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy"), expected(scan, scan)[0])
    assert re.search(r"Pooling: \d+%", capsys.readouterr().err)


def test_progress_moves_within_one_piece_of_a_survey(scan, monkeypatch):
    pytest.importorskip("laspy")
    with pytest.warns(UserWarning, match="LAS rounds"):
        io.write("scan.las", scan[6:, :3])
    shown = []
    monkeypatch.setattr(_operations, "FIRST_STEP", 7)
    monkeypatch.setattr(Progress, "show", lambda _, done, total, stage: shown.append((stage, done)))
    assert run("pool scan.las --radius 0.1 -o out.las") == 0
    working = shown[shown.index(("reading, ", 1)) + 1 :]
    assert working[0] == ("", 0)
    assert 0 < working[1][1] < working[2][1] < 1


def test_the_scan_may_follow_the_queries(scan):
    assert run("pool --radius 0.1 --queries 5 scan.bin -o out.npy") == 0
    assert np.load("out.npy").shape == (5, 1)


def test_options_for_text(tmp_path):
    (tmp_path / "a.txt").write_bytes("x:y:z:сила\n1,234:2:3:4\n".encode("cp1251"))
    assert run("thin a.txt --size 1 --delimiter : --decimal . --encoding cp1251 -o a.npy") == 0
    assert np.load("a.npy").tolist() == [[1234, 2, 3, 4]]


def test_the_demo(device, capsys, tmp_path):
    assert run(f"demo --device {device}") == 0
    assert "equal the brute-force reference" in capsys.readouterr().out
    assert (tmp_path / "vicino-demo.png").stat().st_size > 50_000


def test_info(capsys):
    assert run("info") == 0
    report = capsys.readouterr().out
    assert all(text in report for text in ("GPU", "libnvrtc", _core.cpu_vector_level(), "Cache"))


def test_check_refuses_an_old_torch(tmp_path, monkeypatch, capsys):
    (tmp_path / "torch-2.6.0.dist-info").mkdir()
    (tmp_path / "torch-2.6.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.6.0+cpu\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["check", __file__, __file__]) == 2
    assert "needs torch 2.7 or later" in capsys.readouterr().err
