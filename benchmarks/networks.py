"""Time whole networks: through vicino.optimize, in eager torch, and under torch.compile.

Prints Markdown tables in microseconds. A GPU runs float16, and the CPU float32. `optimize` itself
compares each result with the model's.
"""

import argparse
import copy
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import models
import scenes
import vicino
from table import print_row
from timing import eager_time, graph_time, kernel_time, wall_time
from vicino._check.cost import peak_bytes
from vicino._device import add_device_argument, choose_device
from vicino._street import street_sweep
from vicino.compat.spconv.pytorch import SparseConvTensor

Row = dict[str, str]


def back_to_back(calls: Mapping[str, Callable[[], object]], device: torch.device) -> Row:
    """Each gets the best of three turns, since a machine's speed drifts."""
    timer: Any = partial(eager_time, calls=20) if device.type == "cuda" else wall_time
    for call in [*calls.values()] * 3:
        call()
    turns = [{way: timer(call) for way, call in calls.items()} for _ in range(3)]
    return {way: f"{min(turn[way] for turn in turns):,.0f}" for way in calls}


def compiled(model: Any, **options: Any) -> Any:
    torch.compiler.reset()
    return torch.compile(model, **options)


@torch.no_grad()
def image_row(name: str, device: torch.device, options: argparse.Namespace) -> Row:
    make, shape = models.IMAGE[name]
    form: Any = {"dtype": torch.float16 if device.type == "cuda" else torch.float32}
    form |= {"device": device, "memory_format": torch.channels_last}
    model, x = make().eval().to(**form), torch.randn(shape).to(**form)
    start = time.perf_counter()
    calls = {"optimize": vicino.optimize(model, x), "Eager": model}
    row = {"Set-up, s": f"{time.perf_counter() - start:.1f}"}
    if not options.no_compile:
        settings = {"freezing": True, "triton.cudagraphs": device.type == "cuda"}
        calls["torch.compile"] = compiled(model, options=settings)
    return back_to_back({way: partial(call, x) for way, call in calls.items()}, device) | row


def written_out(model: Any) -> Any:
    """A hook makes a layer call its modules one by one."""
    other = copy.deepcopy(model)
    for module in other.modules():
        if isinstance(module, torch.nn.ReLU):
            module.register_forward_hook(lambda *_: None)
    return other


def point_rows(name: str, device: torch.device, options: argparse.Namespace) -> Iterator[Row]:
    make, in_folder, generated = models.POINT[name]
    cases = scenes.in_folder(options.cases) if options.cases else scenes.generated()
    points = torch.from_numpy(cases[in_folder if options.cases else generated]().points).to(device)
    fused, on_gpu = make().to(device), device.type == "cuda"
    ways = {"Fused": fused, "Written out": written_out(fused)}
    if not options.no_compile:
        ways["Written out, compiled"] = compiled(written_out(fused))
    halves = on_gpu and options.precision == "float16"
    lowered = partial(torch.autocast, "cuda", enabled=halves, cache_enabled=False)

    def run(model: Any, trains: bool) -> None:
        with lowered(), torch.set_grad_enabled(trains):
            out = model(points)
        if trains:
            torch.autograd.grad(out.float().square().mean(), list(model.parameters()))

    for trains in (False, True):
        calls = {way: partial(run, model.train(trains), trains) for way, model in ways.items()}
        step = "training pass" if trains else "inference"
        others = {}
        if not trains:
            with lowered():
                others["optimize"] = partial(run, vicino.optimize(fused, points), False)
        wall = back_to_back(calls | others, device)
        yield {"Measure": f"{step}, wall time"} | wall | {"optimize": wall.get("optimize", "")}
        if on_gpu:
            times = {way: f"{graph_time(call, 2):,.0f}" for way, call in calls.items()}
            yield {"Measure": f"{step}, as a graph"} | times | {"optimize": ""}
        peaks = {way: f"{peak_bytes(call, device) / 1e6:,.0f}" for way, call in calls.items()}
        yield {"Measure": f"{step}, MB"} | peaks | {"optimize": ""}


def detector_sites(clouds: int, options: argparse.Namespace) -> tuple[Tensor, list[int]]:
    """In OpenPCDet's grid for KITTI."""
    sweep = street_sweep(np.random.default_rng(0))[:, :3] - [0, 0, 2]
    sweep = vicino.io.read(options.sweep).points if options.sweep else sweep
    grid: Any = {"origin": (-3, -40, 0), "shape": (40, 1600, 1408)}
    zyx = turned(sweep, clouds).flip(2)
    return vicino.voxelize(zyx, (0.1, 0.05, 0.05), **grid)[0], [41, 1600, 1408]


def indoor_sites(options: argparse.Namespace) -> tuple[Tensor, list[int]]:
    """Four clouds at 1 cm."""
    room = scenes.terrain(60_000, np.random.default_rng(0)).points[0] / 20
    zyx = turned(vicino.io.read(options.room).points if options.room else room, 4).flip(2)
    sites = vicino.voxelize(zyx - zyx.amin(1, keepdim=True), 0.01)[0]
    return sites, ((sites[:, 1:].amax(0) // 32 + 1) * 32).tolist()


def turned(points: scenes.Array, clouds: int) -> Tensor:
    """Each is turned 37 degrees further about z."""
    plane = np.exp(1j * np.radians(37) * np.arange(clouds))[:, None] * (points[:, :2] @ [1, 1j])
    heights = np.broadcast_to(points[:, 2], plane.shape)
    return torch.tensor(np.stack([plane.real, plane.imag, heights], -1))


# Each with its input channels and its sites.
SPARSE: dict[str, tuple[Any, int, Any]] = {
    "second": (models.second, 4, partial(detector_sites, 1)),
    "second-b4": (models.second, 4, partial(detector_sites, 4)),
    "unet": (models.sparse_unet, 6, indoor_sites),
}


TRANSFORMER: dict[str, Any] = {
    "transformer-room": indoor_sites,
    "transformer-sweep": partial(detector_sites, 1),
}


def training_cells(model: Any, forward: Callable[[], Tensor], device: torch.device) -> Row:
    """Of an eager pass, forward and backward, which on a GPU is under autocast."""

    @torch.enable_grad()
    def train() -> None:
        model.zero_grad()
        with torch.autocast("cuda", enabled=device.type == "cuda"):
            out = forward()
        out.float().square().mean().backward()  # type: ignore[no-untyped-call]

    cells = back_to_back({"Training": train}, device)
    if device.type == "cuda":
        cells["Its kernel time"] = f"{kernel_time(train):,.0f}"
    return cells


@torch.no_grad()
def sparse_row(name: str, device: torch.device, options: argparse.Namespace) -> Row:
    """Over frames whose site counts differ by a fifth."""
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    make, channels, scene = SPARSE[name]
    sites, shape = scene(options)
    kept = [sites[torch.rand(len(sites)) < share].to(device) for share in (0.9, 1, 0.83)]
    frames = [
        SparseConvTensor(
            torch.randn(len(own), channels).to(device, dtype),
            own,
            shape,
            int(sites[:, 0].max()) + 1,
        )
        for own in kept
    ]
    model = make().to(device, dtype)
    model(frames[0])  # sets the norms' statistics
    calls = {"optimize": vicino.optimize(model.eval(), frames[0]), "Eager": model}

    def on_next(call: Any, endless: Iterator[Any]) -> None:
        call(next(endless))

    endless = {way: partial(on_next, call, itertools.cycle(frames)) for way, call in calls.items()}
    row = {"Most sites": f"{len(frames[1].indices):,}"} | back_to_back(endless, device)
    wide, frame = make().to(device), frames[1].replace_feature(frames[1].features.float())
    row |= training_cells(wide, lambda: wide(frame).features, device)
    if device.type == "cuda":
        row["float32, kernel time"] = f"{kernel_time(partial(wide.eval(), frame)):,.0f}"
    return row


@torch.no_grad()
def transformer_row(name: str, device: torch.device, options: argparse.Namespace) -> Row:
    """Point Transformer V3, with four orders and patches of 1,024."""
    sites = TRANSFORMER[name](options)[0].to(device)
    data = {"grid_coord": sites[:, 1:].flip(1), "offset": sites[:, 0].bincount().cumsum(0)}
    features = torch.randn(len(sites), 6, device=device)
    model = vicino.nn.PointTransformerV3(
        order=("z", "z-trans", "hilbert", "hilbert-trans"),
        enc_patch_size=[1024] * 5,
        dec_patch_size=[1024] * 4,
    ).to(device)
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    infer = partial(copy.deepcopy(model).eval().to(dtype), data | {"feat": features.to(dtype)})
    row = {"Sites": f"{len(sites):,}"} | back_to_back({"Eager": infer}, device)
    return row | training_cells(model, lambda: model(data | {"feat": features}).feat, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=[*models.IMAGE, *models.POINT, *SPARSE, *TRANSFORMER]
    )
    parser.add_argument("--cases", type=Path, help="with objects.npz, rooms.npz and lidar.npz")
    parser.add_argument("--sweep", type=Path, help="a scan; by default, a generated one")
    parser.add_argument("--room", type=Path, help="an indoor scan, likewise")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--precision",
        choices=["float16", "tf32", "float32"],
        default="float16",
        help="of the point networks on a GPU",
    )
    add_device_argument(parser)
    options = parser.parse_args()
    chosen = choose_device(options.device)
    device = torch.device("cpu" if chosen.ordinal is None else chosen.ordinal)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    if options.precision != "float16":
        tf32 = options.precision == "tf32"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32

    def wanted(names: Any) -> list[str]:
        return [name for name in names if options.only is None or name in options.only]

    tables = [
        ((name, image_row(name, device, options)) for name in wanted(models.IMAGE)),
        ((name, row) for name in wanted(models.POINT) for row in point_rows(name, device, options)),
        ((name, sparse_row(name, device, options)) for name in wanted(SPARSE)),
        ((name, transformer_row(name, device, options)) for name in wanted(TRANSFORMER)),
    ]
    print(f"On {chosen.name}, in microseconds:")
    for table in tables:
        print()
        for number, (name, row) in enumerate(table):
            print_row({"Network": name} | row, heading=number == 0)


if __name__ == "__main__":
    main()
