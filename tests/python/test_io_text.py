"""Text as people save it gives the clean file's result, or a message that names the cause."""

import numpy as np
import pytest

from vicino import io

TABLE = np.array([[500000.25, 5000000.125, -3.5, 7], [1234.5, 2, 3e-5, 0.5], [4, 5.75, 6, 255]])
CLEAN = "x,y,z,intensity\n500000.25,5000000.125,-3.5,7\n1234.5,2,3e-5,0.5\n4,5.75,6,255\n"
HEAD, *ROWS = CLEAN.splitlines()
BODY = "\n".join(ROWS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "\n".join(change(line) for line in text.splitlines())


def fields(change):
    return each_line(lambda line: ",".join(change(line.split(","))))


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": ("Höhenmessung Süd, 20 °C\n" + GERMAN).encode("cp1252"),
    "decimal commas": GERMAN,
    "decimal commas between spaces": GERMAN.replace(";", " "),
    "decimal commas between tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(";", '","') + '"', GERMAN),
    "thousands": GERMAN.replace("500000,", "500.000,").replace("5000000,", "5.000.000,"),
    "english thousands": CLEAN.replace("500000.25", '"500,000.25"'),
    "spaces between thousands": GERMAN.replace("500000,", "500 000,").replace("1234", "1 234"),
    "apostrophes between thousands": CLEAN.replace("500000.", "500'000."),
    "no-break spaces between thousands": GERMAN.replace(";", " ").replace("1234", "1\u00a0234"),
    "no-break spaces between fields": CLEAN.replace(",", "\u00a0"),
    "a note with a line break": f'{HEAD},note\n{ROWS[0]},"kerb\ntop"\n{ROWS[1]},a\n{ROWS[2]},b',
    "ditto marks": f'{HEAD},note\n{ROWS[0]},kerb\n{ROWS[1]},"\n{ROWS[2]},"',
    "notes left out": f"{HEAD},note\n{ROWS[0]}\n{ROWS[1]},kerb\n{ROWS[2]}",
    "notes of two words": f"{HEAD},note\n{ROWS[0]},kerb top\n{ROWS[1]},a\n{ROWS[2]},b".replace(
        ",", " "
    ),
    "semicolons": CLEAN.replace(",", ";"),
    "aligned": each_line(lambda line: "  " + line.replace(",", "   ") + " "),
    "doubled tabs": CLEAN.replace(",", "\t").replace("\t2", "\t\t2").replace("\t\t255", "\t255"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "title": "Survey of the hall\n" + CLEAN,
    "title of numbers": "Scan 2024 05 17\n" + CLEAN.replace(",", " "),
    "title in a spreadsheet": "sep=;\nSurvey 3, hall 2;;;\n;;;\n" + GERMAN + ";;;\n",
    "units": f"{HEAD}\nm,m,m,\n{BODY}",
    "upper case": CLEAN.upper(),
    "named with units": f"Easting (m),Northing [m],Elevation_m,Intensity\n{BODY}",
    "units between spaces": f"X (m) Y (m) Z (m) Intensity\n{BODY.replace(',', ' ')}",
    "survey": f"E;N;H;Intensity\n{BODY.replace(',', ';')}",
    "empty column": fields(lambda row: [row[0], "", *row[1:]]),
    "reordered": fields(lambda row: [row[3], row[2], row[0], row[1]]),
    "hash header": "# made by a scanner\n# " + CLEAN,
    "slash header": "//" + CLEAN.upper().replace("\n", "\n3\n", 1),
    "comment with its own separator": f"# x y z intensity\n# end\n{BODY}",
    "comments among the points": CLEAN.replace("\n4", "\n# a pause, 1, 2, 3\n4"),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n \n,,,\n"),
    "trailing separators": each_line(lambda line: line + ",,"),
    "labels": fields(lambda row: ["name" if row[0] == "x" else '"tree, old"', *row]),
    "row numbers": fields(lambda row: ["" if row[0] == "x" else "0", *row]),
    "joined files": f"{HEAD}\n{ROWS[0]}\n{HEAD}\n{ROWS[1]}\n{ROWS[2]}",
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="scan.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return io.read(str(tmp_path / name), **options)

    return read


def expect_table(scan, names):
    np.testing.assert_array_equal(np.hstack([scan.points, scan.features]), TABLE, strict=True)
    assert scan.names == names


@pytest.mark.parametrize("way", SAVED)
def test_as_people_save_it(read, way):
    expect_table(read(SAVED[way]), ["intensity"])


@pytest.mark.parametrize(
    "title", ["", "\ufeff", "Scan of the kitchen\n", "3\n", "# x is east and y is north\n"]
)
@pytest.mark.parametrize("separator", [",", " ", "\t", ";"])
def test_without_a_header(read, title, separator):
    expect_table(read(title + BODY.replace(",", separator), "SCAN.XYZ"), ["column4"])


def test_names_that_say_nothing_and_a_title_that_gives_a_place(read):
    expect_table(read(f"V1,V2,V3,V4\n{BODY}"), ["column4"])
    expect_table(read(f"# origin at lat 48.1 lon 11.6\n{BODY}"), ["column4"])
    expect_table(read(each_line(lambda line: line.replace(",", ";;"), BODY)), ["column4"])


def test_pts_counts_and_names(read):
    rows = [row.replace(",", " ") for row in ROWS]
    expect_table(read(f"1\n{rows[0]}\n2\n{rows[1]}\n{rows[2]}\n", "a.pts"), ["intensity"])
    with pytest.raises(ValueError, match="claims 4 points, but it holds 3"):
        read("\n".join(["4", *rows]), "a.pts")


def test_columns_replace_a_header(read):
    expect_table(read(f"lon,lat,h,i\n{BODY}", columns=["x", "y", "z", "power"]), ["power"])


def test_gaps_are_nan_and_no_points_is_a_scan(read):
    scan = read("x,y,z,i\n1,,3,\n1,2,3,NA\n1,2,3,4\n")
    assert np.isnan(scan.points).sum() == 1
    assert np.isnan(scan.features).ravel().tolist() == [True, True, False]
    assert read(HEAD).features.shape == (0, 1)
    assert read("").points.shape == (0, 3)
    assert read("1 2 3").points.tolist() == [[1, 2, 3]]


def test_spaces_between_thousands_without_a_header(read):
    for space in " \u00a0\u202f":
        text = f"512{space}345,125\t5{space}412{space}345,25\t312,5\n" * 3
        assert read(text).points[0].tolist() == [512345.125, 5412345.25, 312.5]
    assert read("512,125 345,250 312,500\n" * 3).points[0].tolist() == [512.125, 345.25, 312.5]


@pytest.mark.parametrize(
    "header", ["X [m],Y [m],Z [mm]", "x_m,y_m,z_mm", "X (m),Y (m),Z (mm)", "x,y,z\n[m],[m],[mm]"]
)
def test_z_is_converted_to_the_unit_of_x(read, header):
    assert read(f"{header}\n1,2,3500\n").points.tolist() == [[1, 2, 3.5]]


def test_point_numbers_with_gaps(read):
    rows = [f"{n},{5412345.25 + n},{512345.5 - n},312.5,TOPO\n" for n in (1, 2, 100, 105, 200)]
    with pytest.raises(ValueError, match=r"points' numbers\. Give columns"):
        read("".join(rows))
    scan = read("".join(rows), columns=["id", "y", "x", "z", "note"])
    assert scan.points[0].tolist() == [512344.5, 5412346.25, 312.5]


def test_arguments_settle_what_is_unclear(read):
    assert read("1,234;2.5;3", decimal=".").points.tolist() == [[1234, 2.5, 3]]
    assert read("1.234;2,5;3", decimal=",").points.tolist() == [[1234, 2.5, 3]]
    assert read("1:2:3", delimiter=":").points.tolist() == [[1, 2, 3]]
    assert read("x y z сила\n1 2 3 4".encode("cp1251"), encoding="cp1251").names == ["сила"]
    with pytest.raises(ValueError, match=r"line 1 has '2\.5'"):
        read("1;2.5;3", decimal=",")
    with pytest.raises(ValueError, match="line 1 has '1,234,5'"):
        read("1,234,5;2;3;4", decimal=".")
    for options in ({"delimiter": "ab"}, {"decimal": ";"}, {"encoding": "klingon"}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} is "):
            read(CLEAN, **options)


def test_nanoseconds_stay_exact(read):
    stamps = [1700000000123456789, 1700000000123456790]
    rows = "".join(f"1 2 3 {stamp}\n" for stamp in stamps)
    header = "FIELDS x y z t\nSIZE 4 4 4 8\nTYPE F F F U\nPOINTS 2\nDATA ascii\n"
    for scan in (read("x y z t\n" + rows), read(header + rows, "a.pcd")):
        assert scan.columns["t"].tolist() == stamps


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,3,4", "has 4 fields"),
        ("1,2", "has 2 fields"),
        ("1,2,3-4", "has '3-4'"),
        ("1,x,3", "has 'x'"),
    ],
)
def test_a_late_mistake_is_named_by_its_line(read, line, message):
    with pytest.raises(ValueError, match=f"line 5002 {message}"):
        read("x,y,z\n" + "1.5,2,3\n" * 5000 + line + "\n1,2,3" * 5000)


def test_a_long_file_that_changes_late(read):
    scan = read("1;2;3;\n" * 70_000 + "1,5;2;3;\n")
    assert scan.points[-2:, 0].tolist() == [1, 1.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(".", ","), "both decimal marks and separators"),
        (CLEAN[:-9], "line 4 has 2 fields.*cut short"),
        (CLEAN + "1,2,3,4,5", "line 5 has 5 fields"),
        (CLEAN.replace("5.75", "five"), "line 4 has 'five'"),
        (BODY.replace("-3.5", "oops"), "line 1 has 'oops'"),
        (f"a,b,c,d\n{BODY}", "no column could be x.*a, b, c, d"),
        (f"x,y,i,j\n{BODY}", "no column could be z"),
        (f"x,y,z,x\n{BODY}", "several columns could be x"),
        (f"Lat,Lon,alt,i\n{BODY}", "latitudes and longitudes"),
        ("1,234;2.5;3\n", "decimal mark is unclear"),
        ('x,y,z,n\n1,2,3,"a\nb"\n1,2,?,c\n4,5,6,d\n', "line 4 has '\\?'"),
        ("x,y,z,n\n1,2,3,a\n1,001.5,2,3,b\n1,2,3,c\n", "line 3 has 5 fields"),
        ("1 2\n3 4\n", "three numbers"),
        ("Dear reader,\n", "three numbers"),
        (bytes(range(256)), "not text"),
    ],
)
def test_what_is_unclear_is_named(read, text, message):
    with pytest.raises(ValueError, match=r"scan\.csv: .*" + message):
        read(text)
