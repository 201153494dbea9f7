"""Results beside what they should be, by the comparison that `vicino check` uses."""

import sys
from typing import Any

import numpy as np

from vicino._core import Comparison, compare


def compared(result: Any, expected: Any, relative: float = 0, absolute: float = 0) -> Comparison:
    result, expected = (
        a if isinstance(a, np.ndarray) else a.numpy(force=True) for a in (result, expected)
    )
    expected = np.ascontiguousarray(expected)
    return compare(np.ascontiguousarray(result, expected.dtype), expected, relative, absolute)


def differing(result: Any, expected: Any) -> int:
    return compared(result, expected).mismatches


def expect(name: str, result: Any, expected: Any, relative: float = 0, absolute: float = 0) -> None:
    """Stop the run unless every element is right."""
    errors = compared(result, expected, relative, absolute)
    if errors.mismatches:
        sys.exit(
            f"WRONG: {name} is off in {errors.mismatches} elements, by up to {errors.max_error:.3g}"
        )
