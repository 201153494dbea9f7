"""LAS tiles for tests, written and read back with laspy."""

import numpy as np
import pytest

from vicino._cli import main

laspy = pytest.importorskip("laspy")
ORIGIN = np.array([5e5, 4e6, 100])


def write_tile(
    path, points, *, scale=0.01, offset=ORIGIN, form=3, extras=None, edit=None, withheld=0
):
    """That share of the points is withheld, and all other bytes are random. `edit` comes last."""
    header = laspy.LasHeader(version="1.2" if form < 4 else "1.4", point_format=form)
    header.scales, header.offsets = np.broadcast_to(scale, 3), offset
    header.add_extra_dims([laspy.ExtraBytesParams(n, v.dtype) for n, v in (extras or {}).items()])
    cloud = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(points), header=header))
    random = np.random.default_rng(len(points))
    raw = cloud.points.array.view(np.uint8)
    raw[:] = random.integers(0, 256, raw.shape)
    cloud.x, cloud.y, cloud.z = np.transpose(points)
    cloud.classification = random.choice([1, 2, 6, 7], len(points))
    cloud.withheld = random.random(len(points)) < withheld
    if "gps_time" in header.point_format.dimension_names:
        cloud.gps_time = random.random(len(points))
    for name, values in (extras or {}).items():
        cloud[name] = values
    if edit:
        edit(cloud)
    path.parent.mkdir(exist_ok=True)
    cloud.write(path)
    return path


def ground(count, seed=0, size=100):
    points = np.random.default_rng(seed).random((count, 3)) * (size, size, 1)
    points[:, 2] += 5 * np.sin(points[:, 0] / 9)
    return points + ORIGIN


def in_system(code):
    """An `edit` that adds a coordinate system."""
    return lambda cloud: cloud.header.add_crs(pytest.importorskip("pyproj").CRS(code))


def write_strips(folder, count=3000, strips=3, **options):
    points = ground(count)
    for number, part in enumerate(np.array_split(points[points[:, 0].argsort()], strips)):
        write_tile(folder / f"{number}.laz", part, **options)
    return folder


def column(path, name):
    """Of a file, or of a folder's tiles one after another. The name may be xyz."""
    files = sorted(path.glob("*.la[sz]")) if path.is_dir() else [path]
    clouds = map(laspy.read, files)
    return np.concatenate([c.xyz if name == "xyz" else np.asarray(c[name]) for c in clouds])


def records(path):
    array = laspy.read(path).points.array
    return array.view(np.uint8).reshape(len(array), array.itemsize)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def command(words, *paths, to):
    return main([*words.split(), *map(str, paths), "-o", str(to), "--device", "cpu"])
