"""From depth images to points."""

from typing import Any

from vicino._watch import operators


def pinhole(intrinsics: Any) -> list[float]:
    values = intrinsics.tolist() if hasattr(intrinsics, "tolist") else intrinsics
    if isinstance(values, (list, tuple)):
        if len(values) == 3 and all(
            isinstance(row, (list, tuple)) and len(row) == 3 for row in values
        ):
            (fx, skew, cx), (below, fy, cy), last = values
            if [skew, below, *last] == [0, 0, 0, 0, 1]:
                return [float(fx), float(fy), float(cx), float(cy)]
        elif len(values) == 4 and not any(
            isinstance(value, (list, tuple, str)) for value in values
        ):
            return [float(value) for value in values]
    raise ValueError(
        f"intrinsics is {values!r:.200}; it must be (fx, fy, cx, cy), "
        "or the matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
    )


def lift(depth: Any, intrinsics: Any, scale: float = 1.0) -> Any:
    """Turn each pixel of a depth image into a point: x to the right, y down and z forward.

    Args:
        depth: (H, W) or (B, H, W), in uint16 or another number type. A value that is not finite
            and above 0 is no reading, and gives a point of NaN.
        intrinsics: (fx, fy, cx, cy) in pixels, or the 3x3 camera matrix.
        scale: Depth values a unit of length, such as 1000 for millimetres to metres.

    Returns:
        (H * W, 3) or (B, H * W, 3) points in pixel order; float64 for float64 depth, else float32.
    """
    fx, fy, cx, cy = pinhole(intrinsics)
    return operators(depth).lift(depth, fx=fx, fy=fy, cx=cx, cy=cy, scale=scale)
