import numpy as np
import pytest
import torch

import vicino

CAMERA = 525, 520.5, 3.5, 2.25


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float16, np.float32, np.float64])
def test_points_equal_numpys_bit_for_bit(kind, dtype):
    depth = np.random.default_rng(0).integers(1, 60_000, (2, 9, 5)).astype(dtype).transpose(0, 2, 1)
    depth[0, 0, :4] = [0, -1, np.nan, np.inf] if depth.dtype.kind == "f" else 0
    given = depth if kind == "numpy" else torch.from_numpy(depth).to(kind)
    scalar = np.float64 if dtype is np.float64 else np.float32
    z = depth.astype(scalar) / 5000
    z[0, 0, :4] = np.nan
    v, u = np.indices(z.shape[1:], scalar)
    expected = np.stack([(u - 3.5) * z / 525, (v - 2.25) * z / 520.5, z], -1).reshape(2, 45, 3)
    matrix = np.array([[525, 0, 3.5], [0, 520.5, 2.25], [0, 0, 1]])
    for result, wanted in [
        (vicino.lift(given, CAMERA, 5000), expected),
        (vicino.lift(given[1], matrix, 5000), expected[1]),
    ]:
        np.testing.assert_array_equal(
            result if kind == "numpy" else result.cpu().numpy(), wanted, strict=True
        )
    assert vicino.lift(given[:, :0], CAMERA).shape == (2, 0, 3)


def test_it_has_a_gradient_and_compiles(device):
    depth = torch.tensor(
        [[1.0, -1], [2, 3]], dtype=torch.float64, device=device, requires_grad=True
    )

    def points(depth):
        return vicino.lift(depth, CAMERA, 2).nan_to_num()

    assert torch.autograd.gradcheck(points, depth)
    compiled = torch.compile(points, fullgraph=True, dynamic=True, backend="aot_eager")
    assert torch.equal(compiled(depth), points(depth))


@pytest.mark.parametrize(
    ("shape", "camera", "scale", "message"),
    [
        ((4,), CAMERA, 1, r"\(H, W\) or \(B, H, W\)"),
        ((480, 640, 1), CAMERA, 1, "one image with its channels last"),
        ((480, 640, 3), CAMERA, 1, "one image with its channels last"),
        ((4, 4), (1, 2, 3), 1, r"must be \(fx, fy, cx, cy\)"),
        ((4, 4), np.ones((3, 3)), 1, "or the matrix"),
        ((4, 4), (0, 1, 1, 1), 1, "focal lengths not 0"),
        ((4, 4), CAMERA, 0, "scale is 0"),
    ],
)
def test_bad_arguments(shape, camera, scale, message):
    with pytest.raises(ValueError, match=message):
        vicino.lift(np.ones(shape), camera, scale)
