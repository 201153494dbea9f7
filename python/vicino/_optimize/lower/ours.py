"""Vicino's own operators. The engine has them all, with the same arguments."""

import math
from typing import Any

from vicino import _core
from vicino._optimize.builder import Capacity, Ref, require
from vicino._optimize.graphs import (
    Size,
    arguments_of,
    is_item,
    map_under,
    name_of,
    producer_of,
    shape_of,
    taps_under,
    tensors_of,
    value_of,
)
from vicino._optimize.lower.rules import Call, lowers
from vicino._torch.operator import SAME_ROWS

# The operators that work on padded row sets. Each skips the rows that these arguments mark.
MARKS: dict[str, dict[str, float]] = {
    "voxelize": {"points": math.nan},
    "voxel_pool": {"voxel_of_point": -1},
    "voxel_members": {"voxel_of_point": -1},
    "member_pool": {},
    "group": {"indices": -1},
    "merge_sites": {"sites": -1},
    "voxel_lookup": {"sites": -1, "points": math.nan},
    "window_sites": {"sites": -1},
    "site_pairs": {"sites": -1, "output_sites": -1},
    "sparse_conv": {},
    "to_dense": {"sites": -1},
    "nms": {"scores": math.nan},
    "cloud_sites": {},
    "curve_order": {"sites": -1},
    "curve_pool": {"sites": -1},
    "pool_orders": {"parents": -1},
    "attention": {},
}
# Without a capacity, these start a row set.
FINDERS = {"voxelize", "merge_sites", "window_sites", "nms", "curve_pool"}
BOUNDS = {"cloud_sites": "point_offsets", "attention": "offsets"}  # which can have no padding
EXACT = {"group", "to_dense", "lift"}
WAITS = {"cloud_offsets", "size_offsets", "radius_search", "batch_edges"}


def rows_found_by(call: Call) -> Size:
    is_finder = call.name.removeprefix("vicino::") in FINDERS and call["capacity"] is None
    return call.shape[0] if is_finder else None


def pools_a_map(call: Call) -> bool:
    """Its lists are the windows of a kernel map whose inputs are its features' rows."""
    taps = taps_under(call.named["indices"])
    if taps is None or (maker := map_under(taps)) is None or not call["has_gaps"]:
        return False
    while not is_item(taps):
        taps = taps.all_input_nodes[0]
    sites = value_of(arguments_of(maker)["sites"])
    return bool(taps.args[1] == 0 and shape_of(sites)[0] == call["features"].shape[0])


def needs_true_rows(call: Call, op: str, named: dict[str, Any]) -> bool:
    """A caller's own lengths, offsets or lists could reach into the padding."""
    if op == "member_pool":
        return not pools_a_map(call)
    if op == "attention":
        return named["patch"] is None
    return op != "cloud_sites" and any(named.get(n) for n in ("point_lengths", "point_offsets"))


def gathers_what_was_found(call: Call) -> bool:
    """Its indices come from what found or sorted its features' rows, and so name no padding."""
    maker = producer_of(call.named["indices"])
    if name_of(maker) in {"vicino::voxel_lookup", "vicino::curve_order"}:
        sites = value_of(arguments_of(maker)["sites"])
    elif name_of(maker) in {"vicino::voxelize", "vicino::merge_sites", "vicino::curve_pool"}:
        sites = tensors_of(maker)[0]
    else:
        return False
    return bool(shape_of(sites)[0] == call["features"].shape[0])


def arguments_for(call: Call, op: str) -> dict[str, Any]:
    builder = call.builder
    # The tables say all that a convolution needs. Only its gradient reads the rest.
    names = [name for name in call.named if name != "version" and "earlier" not in name]
    named = {name: call[name] for name in names}
    require(named.get("config") is None, "it has a configuration of its own")
    for axes in SAME_ROWS.get(op, []):
        sizes = {shape_of(value_of(call.named[name]))[axis] for name, axis in axes if named[name]}
        if len(sizes) > 1:  # only the true sizes can show whether they agree
            builder.refuse_padding(*sizes)
    takes_padding = op in MARKS and not needs_true_rows(call, op, named)
    for name, item in named.items():
        if not isinstance(item, Ref):
            continue
        if not takes_padding or name == BOUNDS.get(op):
            builder.refuse_padding(*item.shape)
        elif name in MARKS[op] and item not in builder.marked:
            named[name] = builder.masked(item, MARKS[op][name])
    # Only Vicino's own indices are known not to name a padding row.
    if op == "group" and call["indices"] not in builder.marked and not gathers_what_was_found(call):
        builder.refuse_padding(*named["features"].shape)
    if op in {"voxel_pool", "voxel_members", "pool_orders"}:
        named["count"] = Capacity(named["count"])
    if op == "cloud_sites" and builder.is_padded(named["cells"]):
        named["true_rows"] = builder.count(named["cells"].shape[0])
    settings = {"deterministic": "deterministic", "tf32": "products_in_tf32"}
    fields = [field for field in _core.engine_fields(op) if field in settings]
    return {field: call.settings[settings[field]] for field in fields} | named


def lower(call: Call) -> Any:
    builder, op = call.builder, call.name.removeprefix("vicino::")
    require(op not in WAITS, "it waits for the GPU")
    named, rows = arguments_for(call, op), rows_found_by(call)
    types: list[Any] = [
        (one.dtype, shape_of(one), op == "site_pairs") for one in tensors_of(call.node)
    ]
    if op == "to_dense":  # with the grid's own axes, it can be laid out for the layer that reads it
        types[0] = call.dtype, (call.shape[0], named["features"].shape[-1], *named["shape"])
    if op == "attention":  # only its gradient reads the log sums
        types = types[:1]
    require(rows is None or rows in builder.padded)
    outputs = builder.nodes(op, named, types, rows)
    if rows is not None:
        builder.counts[rows] = outputs[1]
    if op in {*FINDERS, "voxel_members", "voxel_lookup", "cloud_sites"}:
        builder.marked.update(outputs)
    if op == "to_dense":
        grid = (
            outputs[0] if named["channels_first"] else builder.permute(outputs[0], [0, 2, 3, 4, 1])
        )
        outputs = [builder.reshape(grid, call.shape), *outputs[1:]]
    return outputs if len(tensors_of(call.node)) > 1 else outputs[0]


for name, described in _core.operators.items():
    if described.in_torch and not name.endswith(("backward", "gradient")):
        lowers(f"vicino::{name}", "exact" if described.discrete or name in EXACT else "sum")(lower)
