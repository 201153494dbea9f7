"""Time sparse layers, and SECOND's backbone beside spconv where that is installed.

Prints Markdown tables in microseconds. The two backbones' outputs are compared first.
"""

import argparse
import importlib
import importlib.util
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import vicino
from models import second
from table import print_row
from timing import eager_time, graph_time, wall_time
from vicino._check.cost import peak_bytes
from vicino._device import add_device_argument, choose_device
from vicino._street import street_sweep
from vicino.compat.spconv import pytorch as adapter

GRID = [41, 1600, 1408]  # OpenPCDet's for KITTI, as z, y and x


def time_layers(sites: Tensor, dtype: torch.dtype, time: Any) -> None:
    for number, (channels, filters) in enumerate(
        [*((c, c) for c in (16, 32, 64, 128, 256)), (64, 128)]
    ):
        window: Any = {"submanifold": True} if channels == filters else {"stride": 2, "padding": 1}
        make = partial(vicino.SparseMap, sites, 3, **window)
        pairs = make()
        if sites.is_cuda:  # a graph cannot wait to learn the size
            make = partial(make, capacity=len(pairs.sites))
        sizes = (len(sites), channels), (filters, 3, 3, 3, channels), (len(pairs.sites), filters)
        *leaves, slopes = (torch.randn(size).to(sites.device, dtype) for size in sizes)
        layer = partial(vicino.sparse_conv, leaves[0], leaves[1], pairs)
        layer()
        forward = time(layer)

        def both(layer: Any = layer, leaves: Any = leaves, slopes: Tensor = slopes) -> None:
            torch.autograd.grad(layer(), leaves, slopes)

        for leaf in leaves:
            leaf.requires_grad_()
        both()
        operations = 2 * int((pairs._tables[0][:27] >= 0).sum()) * channels * filters
        row = {
            "Layer": f"{channels} to {filters}" + ", stride 2" * (channels != filters),
            "Its map": f"{time(make):,.0f}",
            "Forward": f"{forward:,.0f}",
            "GFLOP/s": f"{operations / forward / 1e3:,.0f}",
            "With both gradients": f"{time(both):,.0f}",
        }
        print_row(row, heading=number == 0)


def time_growth(sites: Tensor, dtype: torch.dtype, time: Any) -> None:
    """Of a submanifold map and a layer of 64 channels, on copies of the sites side by side."""
    step = sites.new_tensor([0, 0, 0, sites[:, 3].max() - sites[:, 3].min() + 2])
    weight = torch.randn(64, 3, 3, 3, 64).to(sites.device, dtype)

    def run(features: Tensor, rows: Tensor) -> Any:
        return vicino.sparse_conv(features, weight, vicino.SparseMap(rows, 3, submanifold=True))

    for copies in (1, 10):
        rows = torch.cat([sites + copy * step for copy in range(copies)])
        call = partial(run, torch.randn(len(rows), 64).to(sites.device, dtype), rows)
        call()
        row = {"Sites": f"{len(rows):,}", "Map and layer": f"{time(call):,.0f}"}
        print_row(row | {"MB": f"{peak_bytes(call, sites.device) / 1e6:,.0f}"}, heading=copies == 1)


def time_backbones(sites: Tensor, dtype: torch.dtype, time: Any) -> None:
    libraries = {"Vicino": adapter}
    if importlib.util.find_spec("spconv"):
        libraries["spconv"] = importlib.import_module("spconv.pytorch")
    features = torch.randn(len(sites), 4).to(sites.device, dtype)
    models = {name: second(sp).to(sites.device, dtype) for name, sp in libraries.items()}

    def run(name: str) -> Any:
        return models[name](libraries[name].SparseConvTensor(features, sites, GRID, 1))

    with torch.no_grad():
        run("Vicino")  # sets the norms' statistics
        for model in models.values():
            model.eval().load_state_dict(models["Vicino"].state_dict())
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # on more, spconv's CPU code loses some of its sums
        ours, *others = (run(name).dense() for name in models)
        torch.set_num_threads(threads)
        if any((ours - other).norm() > 0.01 * ours.norm() for other in others):
            raise SystemExit("The backbones' outputs differ")
        row = {name: f"{time(partial(run, name)):,.0f}" for name in models}
    print_row({"SECOND's backbone": f"{len(sites):,} sites"} | row, heading=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", type=Path, help="a scan; by default, a generated one")
    parser.add_argument("--every", type=int, default=1, help="keep one point in this many")
    add_device_argument(parser)
    options = parser.parse_args()
    device = choose_device(options.device)
    on_cpu = device.ordinal is None
    xyz = (
        vicino.io.read(options.sweep).points
        if options.sweep
        else street_sweep(np.random.default_rng(0))[:, :3] - [0, 0, 2]
    )
    zyx = torch.tensor(xyz[:: options.every], device="cpu" if on_cpu else device.ordinal).flip(1)
    dtype = torch.float32 if on_cpu else torch.float16
    time = partial(wall_time if on_cpu else eager_time, budget=2 / options.every)

    sites = vicino.voxelize(zyx, 0.05)[0]
    print(f"On {device.name}, in {dtype}, on {len(sites):,} sites:\n")
    time_layers(sites, dtype, time if on_cpu else graph_time)
    print()
    time_growth(sites, dtype, time if on_cpu else graph_time)
    print()
    sites = vicino.voxelize(zyx, (0.1, 0.05, 0.05), origin=(-3, -40, 0), shape=(40, *GRID[1:]))[0]
    time_backbones(sites, dtype, time)


if __name__ == "__main__":
    main()
