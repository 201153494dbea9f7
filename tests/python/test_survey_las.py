"""What a LAS file says of its units, its points and its waveforms holds in the outputs too."""

import io
import struct

import numpy as np
import pytest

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
    write_tile,
)
from vicino.io._las_file import LasFile
from vicino.io._laz import Compressor

laszip, pyproj = map(pytest.importorskip, ["laszip", "pyproj"])
US_FOOT = 1200 / 3937


def with_keys(*pairs):
    """An `edit` that adds GeoTIFF keys."""
    keys = [1, 1, 0, len(pairs), *(n for key, value in pairs for n in (key, 0, 1, value))]
    data = np.array(keys, "<u2").tobytes()
    return lambda cloud: cloud.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", data))


def with_text(text):
    return lambda cloud: cloud.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", text.encode()))


Z_IN_FEET = {
    "text": with_text(pyproj.CRS("EPSG:26910+6360").to_wkt("WKT1_GDAL")),
    "wkt2": with_text(pyproj.CRS("EPSG:26910+6360").to_wkt()),
    "nested text": with_text(
        pyproj.CRS(26910).to_wkt("WKT1_GDAL")[:-1]
        + ',VERTCS["NAVD88",VERT_DATUM["NAVD88",2005],UNIT["US survey foot",1.0]]]'
    ),
    "vertical system": with_keys((3072, 26910), (4096, 6360)),
    "vertical unit": with_keys((3072, 26910), (4096, 5703), (4099, 9003)),
    "user's projection": with_keys((3072, 32767), (3076, 9001), (4096, 6360)),
}


def slope(path, edit):
    """Of 45 degrees, with z in feet."""
    points = ground(400, size=20)
    points[:, 2] = (points[:, 0] - ORIGIN[0]) / US_FOOT
    return write_tile(path, points, scale=1e-4, edit=edit)


@pytest.mark.parametrize("system", Z_IN_FEET)
@pytest.mark.parametrize("name", ["b.laz", "b.ply"])
def test_normals_convert_z(tmp_path, capsys, system, name):
    source = slope(tmp_path / "a.las", Z_IN_FEET[system])
    assert command("normals --radius 4", source, to=tmp_path / name) == 0
    said = capsys.readouterr().out
    assert "--radius 4 is in the unit of x and y: metre" in said
    assert "z is the US survey foot" in said
    scan = vicino.io.read(tmp_path / name)
    np.testing.assert_allclose(scan.features[:, -2], 0.5**0.5, atol=1e-3)
    np.testing.assert_array_equal(scan.points, column(source, "xyz"))


@pytest.mark.parametrize("name", ["b.laz", "b.ply"])
def test_balls_and_cells_convert_z(tmp_path, name):
    source = slope(tmp_path / "a.las", Z_IN_FEET["text"])
    stored, out = column(source, "xyz"), tmp_path / name
    metres = stored * (1, 1, US_FOOT)
    expected = vicino.ball_pool(metres, metres, stored[:, 2:], 2)[:, 0]
    for queries in ("", f" --queries {source}"):
        assert command(f"pool {source} --overwrite --radius 2 --features z{queries}", to=out) == 0
        np.testing.assert_array_equal(vicino.io.read(out).columns["max_z"], expected)
    assert command("thin --size 3 --overwrite", source, to=out) == 0
    firsts = np.sort(np.unique(metres // 3, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(vicino.io.read(out).points, stored[firsts])


def test_a_function_sees_and_moves_z_in_the_unit_of_x(tmp_path):
    def raised(points, features, core):
        return {"z": points[core, 2] + 1, "seen": points[core, 2], "stored": features[core, 0]}

    source, out = slope(tmp_path / "a.las", Z_IN_FEET["text"]), tmp_path / "b.las"
    vicino.survey.apply(raised, source, out, margin=0, columns=["z"])
    feet = column(source, "z")
    np.testing.assert_array_equal(column(out, "stored"), feet)
    np.testing.assert_allclose(column(out, "seen"), feet * US_FOOT)
    np.testing.assert_allclose(column(out, "z"), feet + 1 / US_FOOT, rtol=0, atol=5e-5)


def test_points_that_move_far_get_new_offsets(tmp_path):
    source, out = write_tile(tmp_path / "a.laz", ground(2000), scale=1e-4), tmp_path / "b.laz"
    vicino.survey.apply(
        lambda p, _, core: {"y": p[core, 1] - 4e6}, source, out, margin=0, memory="100K"
    )
    moved = laspy.read(out)
    np.testing.assert_allclose(moved.xyz, column(source, "xyz") - (0, 4e6, 0), rtol=0, atol=1e-8)
    np.testing.assert_array_equal(moved.header.mins, moved.xyz.min(0))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            Z_IN_FEET["vertical unit"],
            with_keys((3072, 26910), (4096, 5703)),
            "z in different units",
        ),
        (Z_IN_FEET["text"], in_system(26910), "z in different units"),
        (Z_IN_FEET["text"], Z_IN_FEET["vertical system"], None),
        (Z_IN_FEET["text"], None, None),
        (in_system(2193), with_text(pyproj.CRS(2193).to_wkt("WKT1_GDAL")), None),
        (in_system(31467), with_text(pyproj.CRS(31467).to_wkt("WKT1_ESRI")), None),
        (in_system(3006), with_text(pyproj.CRS(3006).to_wkt("WKT1_GDAL")), None),
        (in_system(26910), with_text(pyproj.CRS(32610).to_wkt("WKT1_GDAL")), "different coord"),
        (in_system(26943), with_text(pyproj.CRS(2227).to_wkt("WKT1_GDAL")), "different coord"),
    ],
)
def test_systems_agree_by_meaning(tmp_path, capsys, first, second, message):
    for name, edit in (("a.las", first), ("b.las", second)):
        write_tile(tmp_path / "in" / name, ground(9), edit=edit)
    assert command("thin --size 1", tmp_path / "in", to=tmp_path / "out") == (2 if message else 0)
    assert (message or "") in capsys.readouterr().err


def test_degrees_in_the_wkt_of_2015(tmp_path, capsys):
    edit = with_text(pyproj.CRS(4326).to_wkt("WKT2_2015"))
    source = write_tile(tmp_path / "a.las", ground(9) - ORIGIN, offset=[0] * 3, edit=edit)
    assert command("thin --size 1", source, to=tmp_path / "b.las") == 2
    assert "is in degrees" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["b.las", "b.ply"])
def test_withheld_points_are_no_neighbours(tmp_path, name):
    source, out = write_tile(tmp_path / "a.las", ground(200), withheld=0.5), tmp_path / name
    z, used = column(source, "z"), column(source, "withheld") == 0
    assert 50 < used.sum() < 150
    for option, rows in (("", used), (" --no-skip-withheld", slice(None))):
        assert (
            command(f"pool --overwrite --radius 999 --features none{option}", source, to=out) == 0
        )
        assert set(vicino.io.read(out).columns["neighbours"]) == {len(z[rows])}
        assert command(f"thin --overwrite --size 0.001{option}", source, to=out) == 0
        np.testing.assert_array_equal(vicino.io.read(out).points[:, 2], z[rows])


@pytest.mark.parametrize("name", ["b.las", "b.ply"])
@pytest.mark.parametrize("offset", [(446835, 4468350, 0), (0, 0, 0), (-1e5, -1e5, 0)])
def test_points_on_the_edges_of_cells(tmp_path, name, offset):
    corners = np.mgrid[-30:30, -30:30, :1].reshape(3, -1).T / 10 + np.maximum(offset, 0)
    source = write_tile(tmp_path / "a.las", corners, offset=offset)
    assert command("thin --size 0.1", source, to=tmp_path / name) == 0
    assert len(vicino.io.read(tmp_path / name).points) == 3600


def test_float32_points_on_the_edges_of_cells(tmp_path):
    np.save(tmp_path / "a.npy", (np.mgrid[-99:99, :9, :1].reshape(3, -1).T / 10).astype("f4"))
    assert command("thin --size 0.1", tmp_path / "a.npy", to=tmp_path / "b.npy") == 0
    assert len(np.load(tmp_path / "b.npy")) == 198 * 9


def test_queries_keep_their_records_or_get_the_inputs_system(tmp_path):
    source = write_tile(tmp_path / "a.las", ground(99), edit=in_system(32610))
    assert command("pool --radius 1 --features z --queries 5", source, to=tmp_path / "b.las") == 0
    rows = vicino.farthest_points(column(source, "xyz"), 5)
    np.testing.assert_array_equal(records(tmp_path / "b.las")[:, :34], records(source)[rows])
    (tmp_path / "q.csv").write_text("7;500001,5;4000001;900\n")
    words = f"pool {source} --radius 1 --features z --columns id,x,y,z --queries"
    assert command(words, tmp_path / "q.csv", to=tmp_path / "c.las") == 0
    las = laspy.read(tmp_path / "c.las")
    assert (las.header.parse_crs().to_epsg(), las["id"][0]) == (32610, 7)
    assert np.isnan(las["max_z"]).all()


def by_laszip(path):
    las = LasFile(path)
    with path.open("rb") as file:
        laszip.LasUnZipper(file).decompress_into(data := np.empty(las.count * las.length, "u1"))
    return data.reshape(las.count, las.length)


@pytest.mark.parametrize("form", range(11))
def test_laszip_reads_every_point_format(tmp_path, form):
    """Scanner channels and waveform fields are random. The small budget gives several chunks."""
    source, out = write_tile(tmp_path / "a.las", ground(900), form=form), tmp_path / "b.laz"
    assert command("pool --radius 0 --features z --memory 100K", source, to=out) == 0
    before, after = records(source), by_laszip(out)
    np.testing.assert_array_equal(after[:, :-8], before)
    np.testing.assert_array_equal(after[:, -8:].copy().view("f8")[:, 0], column(source, "z"))
    assert (LasFile(out).header["minor"], LasFile(out).format.id) == (4, form)
    vicino.io.write(tmp_path / "c.laz", vicino.io.read(out))
    np.testing.assert_array_equal(by_laszip(tmp_path / "c.laz"), after)


def test_waveforms_that_would_not_read_back_are_not_written(tmp_path, monkeypatch, capsys):
    compress = Compressor.with_laszip
    monkeypatch.setattr(Compressor, "with_laszip", lambda self, p: compress(self, p[::-1].copy()))
    source = write_tile(tmp_path / "a.las", ground(50), form=9)
    assert command("thin --size 0.01", source, to=tmp_path / "b.laz") == 2
    assert "write a .las file" in capsys.readouterr().err
    assert names_in(tmp_path) == ["a.las"]


def test_las_1_5_as_laszip_compresses_it(tmp_path):
    source = write_tile(tmp_path / "a.las", ground(900), form=6)
    header = bytearray(source.read_bytes()[:375] + bytes(18))
    header[6], header[25], header[94:100] = 16, 5, struct.pack("<HI", 393, 393)
    zipper = laszip.LasZipper(file := io.BytesIO(), bytes(header))
    zipper.compress(records(source).reshape(-1))
    zipper.done()
    (packed := tmp_path / "b.laz").write_bytes(file.getvalue())
    assert LasFile(packed).codec[-2:] == b"\4\0"  # the version of its items
    np.testing.assert_array_equal(vicino.io.read(packed).points, column(source, "xyz"))
    assert command("pool --radius 0 --features z --memory 100K", packed, to=tmp_path / "c.laz") == 0
    np.testing.assert_array_equal(by_laszip(tmp_path / "c.laz")[:, :30], records(source))


def test_waveform_files_follow_their_tiles(tmp_path, capsys):
    def edit(cloud):
        cloud.header.global_encoding.waveform_data_packets_external = True

    for name in "ab":
        source = write_tile(tmp_path / f"in/{name}.las", ground(9), form=9, edit=edit)
    source.with_suffix(".wdp").write_bytes(b"waves")
    assert command("thin --size 1", tmp_path / "in", to=tmp_path / "out") == 0
    assert "a.las has no .wdp file" in capsys.readouterr().out
    assert names_in(tmp_path / "out") == ["a.las", "b.las", "b.wdp"]
    assert command("thin --size 1", source, to=source.with_suffix(".laz")) == 0
    vicino.io.write(tmp_path / "c.laz", vicino.io.read(source))
    assert {(tmp_path / name).read_bytes() for name in ("out/b.wdp", "in/b.wdp", "c.wdp")} == {
        b"waves"
    }
    (tmp_path / "d.wdp").write_bytes(b"others")
    assert command("thin --size 1", source, to=tmp_path / "d.las") == 2


def test_copc_leaves_the_name(tmp_path, capsys):
    write_tile(tmp_path / "in/a.copc.laz", ground(9), form=6)
    assert command("thin --size 1", tmp_path / "in", to=tmp_path / "out") == 0
    assert names_in(tmp_path / "out") == ["a.laz"]
    write_tile(tmp_path / "in/a.laz", ground(9))
    assert command("thin --size 1", tmp_path / "in", to=tmp_path / "other") == 2
    assert "have one name" in capsys.readouterr().err
