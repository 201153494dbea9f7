"""The adapters' operators in torch."""

from typing import Any

from vicino import _core
from vicino._torch.operator import Operator, unknown_size

cloud_offsets = Operator(
    "cloud_offsets(Tensor first, Tensor? second, SymInt? clouds) -> Tensor",
    _core.cloud_offsets,
    lambda first, _second, clouds: _core.fake_cloud_offsets(
        first, unknown_size() if clouds is None else clouds + 1
    ),
    discrete=True,
)
size_offsets = Operator(
    "size_offsets(Tensor first, Tensor second, bool are_ends) -> Tensor",
    _core.size_offsets,
    lambda first, *_: _core.fake_size_offsets(first),
    discrete=True,
)


def run_batch_rows(*arguments: Any) -> Any:
    rows = _core.batch_rows(*arguments)
    return rows if arguments[-2] is None else rows.view(2, len(rows) // 2)


def fake_batch_rows(indices: Any, *rest: Any) -> Any:
    if rest[-2] is None:
        return _core.fake_batch_rows(indices, None)
    return _core.fake_batch_rows(indices, 0).new_empty(2, unknown_size())


batch_rows = Operator(
    "batch_rows(Tensor indices, Tensor? squares, Tensor point_offsets, Tensor query_offsets,"
    " SymInt? most, bool drops_own_row) -> Tensor",
    run_batch_rows,
    fake_batch_rows,
    discrete=True,
)
