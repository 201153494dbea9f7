"""`normals`, beside NumPy's eigh in float64."""

import numpy as np
import pytest

import oracle
import vicino
from clouds import NAN

MAP = np.array([637_000.0, 5_849_000.0, 400.0])


def surface(seed, count=1500):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 1, (2, count))
    return np.stack([x, y, np.sin(3 * x) * y + rng.normal(0, 0.01, count)], 1)


def neighbours(points, query, radius=None, k=None):
    indices, squares = oracle.distances(points, query)
    indices = indices[np.argsort(squares, kind="stable")]
    return indices[: None if radius is None else len(oracle.ball(points, query, radius))][:k]


@pytest.mark.parametrize(
    "options", [{"k": 16}, {"k": 40}, {"radius": 0.1}, {"radius": 0.1, "k": 6}], ids=str
)
@pytest.mark.parametrize(("dtype", "origin"), [(np.float32, 0), (np.float64, 0), (np.float64, MAP)])
def test_matches_eigh(backend, options, dtype, origin):
    points = (surface(0) + origin).astype(dtype)
    queries = np.concatenate([points[:60], points[:9] + dtype(5)])
    viewpoint = np.array([0.3, 2, -1]) + origin
    normals, curvature, eigenvalues = backend.call(
        vicino.normals,
        points,
        queries,
        viewpoint=tuple(viewpoint),
        return_eigenvalues=True,
        **options,
    )
    assert normals.dtype == curvature.dtype == eigenvalues.dtype == dtype
    tolerance = 2e-7 if dtype == np.float32 else 1e-10
    for query, normal, bend, spreads in zip(queries, normals, curvature, eigenvalues, strict=True):
        near = points[neighbours(points, query, **options)].astype(np.float64)
        if len(near) < 3:
            assert np.isnan([*normal, bend, *spreads]).all()
            continue
        values, vectors = np.linalg.eigh(np.cov((near - near[0]).T, bias=True))
        expected = vectors[:, 0] * np.sign(vectors[:, 0] @ (viewpoint - query))
        np.testing.assert_allclose(normal, expected, atol=tolerance, rtol=0)
        assert bend == pytest.approx(values[0] / values.sum(), abs=tolerance)
        np.testing.assert_allclose(spreads, values, atol=tolerance * values.sum(), rtol=0)


@pytest.mark.parametrize("normal", [(0, 0, 1), (1, 0, 0), (0, 1, 0), (-2, 1, 2)])
def test_a_plane_faces_up(backend, normal):
    lattice = np.indices((15, 15, 15)).reshape(3, -1).T.astype(np.float64) - 7
    points = lattice[lattice @ normal == 0]
    normals, curvature = backend.call(vicino.normals, points, points, k=len(points))
    unit = np.array(normal) / np.linalg.norm(normal)
    np.testing.assert_allclose(normals, np.broadcast_to(unit, normals.shape), atol=1e-14)
    np.testing.assert_allclose(curvature, 0, atol=1e-15)


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 0, 1), (1, 1, 1), (0.1, -0.7, 0.3)])
def test_a_line_gets_a_normal_across_it(backend, direction):
    points = np.arange(30.0)[:, None] * direction
    normals, curvature = backend.call(vicino.normals, points, points, k=5)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1)
    np.testing.assert_allclose([normals @ direction, curvature], 0, atol=1e-14)


def test_duplicates_a_cube_and_invalid_queries(backend):
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    points = np.concatenate([corners, np.full((8, 3), 9.1)]).astype(np.float32)
    queries = np.array([(0.5, 0.5, 0.5), (9, 9, 9), (NAN, 0, 0)], np.float32)
    normals, curvature = backend.call(vicino.normals, points, queries, k=8)
    np.testing.assert_array_equal(normals, [(0, 0, 1), (0, 0, 1), (NAN, NAN, NAN)])
    np.testing.assert_allclose(curvature, [1 / 3, 0, NAN], rtol=1e-6)


def test_a_padded_batch(backend):
    points = np.stack([surface(1, 200), surface(2, 200)])
    batch = {"point_lengths": [200, 50], "query_lengths": [200, 30]}
    normals, _ = backend.call(vicino.normals, points, points, k=9, **batch)
    np.testing.assert_allclose(
        normals[1, :30], vicino.normals(points[1, :50], points[1, :30], k=9)[0]
    )
    assert np.isnan(normals[1, 30:]).all()


@pytest.mark.parametrize(
    ("axes", "options", "message"),
    [
        (3, {}, "radius and k are both missing"),
        (2, {"k": 3}, "normals need 3 coordinates"),
        (3, {"k": 0}, "k is 0"),
        (3, {"radius": -1}, "radius is -1"),
        (3, {"k": 3, "viewpoint": (0, 1)}, "three numbers"),
        (3, {"k": 3, "viewpoint": (0, 1, NAN)}, "viewpoint has a NaN"),
    ],
)
def test_errors(axes, options, message):
    with pytest.raises(ValueError, match=message):
        vicino.normals(np.ones((4, axes)), np.ones((4, axes)), **options)
