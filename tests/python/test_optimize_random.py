"""Random models agree with eager torch. `make test-kernels` runs some on a simulated GPU too."""

import os

import pytest

from optimized import needs_dynamo, where  # noqa: F401
from random_models import check

pytestmark = needs_dynamo


@pytest.mark.parametrize("seed", range(int(os.environ.get("VICINO_RANDOM_MODELS", "6"))))
def test_a_random_model(where, seed):  # noqa: F811
    check(seed, where)
