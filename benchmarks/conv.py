"""Time convolution beside torch's, which is cuDNN on a GPU. Prints a Markdown table.

Unless a layer says otherwise, tensors are channels-last: float16 on a GPU and float32 on the
CPU. Each result is compared with torch's float32 result on every element before it is timed.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import vicino
from checks import expect
from table import print_row
from timing import graph_time, wall_time
from vicino import _core
from vicino._device import add_device_argument, choose_device

# An H100's measured matrix rate (operations a microsecond), copy rate (bytes) and shortest launch.
PEAK_OPERATIONS, PEAK_BYTES, LAUNCH = 798e6, 3e6, 1.6
ROTATION = 5  # input buffers, so that a call does not find its input in the cache
REST = 0.25  # seconds before each timing, so that none inherits a clock that the last one lowered

Convolve = Callable[[Tensor], Tensor]


class Layer(NamedTuple):
    images: int
    channels: int
    height: int
    width: int
    filters: int
    size: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    tf32: bool = False  # float32 on a GPU too, with TF32 allowed
    nchw: bool = False

    @property
    def padding(self) -> int:
        return self.size // 2 * self.dilation


LAYERS = {
    "classic": Layer(128, 128, 64, 64, 128, 3),
    "r50-3x3-56": Layer(64, 64, 56, 56, 64, 3),
    "r50-3x3-28": Layer(64, 128, 28, 28, 128, 3),
    "r50-3x3-14": Layer(64, 256, 14, 14, 256, 3),
    "r50-3x3-7": Layer(64, 512, 7, 7, 512, 3),
    "r50-3x3-s2": Layer(64, 128, 56, 56, 128, 3, stride=2),
    "r50-1x1-up": Layer(64, 64, 56, 56, 256, 1),
    "r50-1x1-down": Layer(64, 1024, 14, 14, 256, 1),
    "r50-stem": Layer(64, 3, 224, 224, 64, 7, stride=2),
    "rgbd-stem": Layer(1, 4, 480, 640, 32, 3, stride=2),
    "camera-3x3": Layer(1, 64, 120, 160, 64, 3),
    "camera-deep": Layer(1, 256, 30, 40, 256, 3),
    "dilated": Layer(8, 256, 64, 64, 256, 3, dilation=2),
    "bev": Layer(4, 64, 496, 432, 64, 3),
}

# The cost model was not fitted to these.
HELD_OUT = {
    "unet-top": Layer(1, 64, 512, 512, 64, 3),
    "unet-up": Layer(4, 256, 128, 128, 128, 3),
    "unet-bottom": Layer(2, 1024, 32, 32, 1024, 3),
    "yolo-stem": Layer(8, 3, 640, 640, 32, 3, stride=2),
    "yolo-down": Layer(1, 64, 160, 160, 128, 3, stride=2),
    "yolo-1x1": Layer(16, 384, 40, 40, 256, 1),
    "yolo-neck": Layer(8, 128, 40, 40, 128, 3),
    "r18-56": Layer(32, 64, 56, 56, 64, 3),
    "r18-down": Layer(32, 128, 28, 28, 256, 3, stride=2),
    "r18-7": Layer(1, 512, 7, 7, 512, 3),
}

# Few pixels and many channels, as in the last stages of a network that sees one frame.
BATCH_ONE = {
    "b1-3x3-28": Layer(1, 128, 28, 28, 128, 3),
    "b1-3x3-s2": Layer(1, 256, 28, 28, 256, 3, stride=2),
    "b1-3x3-14": Layer(1, 256, 14, 14, 256, 3),
    "b1-1x1-14": Layer(1, 1024, 14, 14, 256, 1),
    "b1-1x1-7": Layer(1, 2048, 7, 7, 512, 1),
    "b1-3x3-16": Layer(1, 1024, 16, 16, 512, 3),
}

# Other types, layouts and groups, and a large strided window.
OTHER_KINDS = {
    "tf32": Layer(64, 128, 28, 28, 128, 3, tf32=True),
    "tf32-camera": Layer(1, 64, 120, 160, 64, 3, tf32=True),
    "nchw": Layer(64, 128, 28, 28, 128, 3, nchw=True),
    "depthwise": Layer(64, 144, 56, 56, 144, 3, groups=144),
    "depthwise-s2": Layer(64, 96, 112, 112, 96, 3, stride=2, groups=96),
    "depthwise-7x7": Layer(64, 192, 28, 28, 192, 7, groups=192),
    "depthwise-b1": Layer(1, 240, 60, 80, 240, 5, groups=240),
    "32-groups": Layer(64, 256, 28, 28, 256, 3, groups=32),
    "5x5-s2": Layer(8, 96, 45, 80, 192, 5, stride=2),
}
ALL_LAYERS = LAYERS | HELD_OUT | BATCH_ONE | OTHER_KINDS


class Problem:
    def __init__(self, layer: Layer, device: str, fused: bool, plain_weight: bool) -> None:
        dtype = torch.float32 if device == "cpu" or layer.tf32 else torch.float16
        self.tf32 = layer.tf32

        def random(*shape: int, scale: float = 1) -> Tensor:
            tensor = (torch.randn(shape, device=device) * scale).to(dtype)
            return tensor if layer.nchw else tensor.contiguous(memory_format=torch.channels_last)

        self.inputs = [random(*layer[:4]) for _ in range(ROTATION)]
        window = layer.channels // layer.groups, layer.size, layer.size
        self.weight = random(layer.filters, *window, scale=math.prod(window) ** -0.5)
        if plain_weight:
            self.weight = self.weight.contiguous()
        self.bias = torch.randn(layer.filters, dtype=dtype, device=device) if fused else None
        self.geometry = [layer.stride] * 2, [layer.padding] * 2, [layer.dilation] * 2, layer.groups
        self.activation = "relu" if fused else None
        bias = None if self.bias is None else self.bias.float()
        expected = torch.conv2d(self.inputs[0].float(), self.weight.float(), bias, *self.geometry)
        self.expected = expected.relu() if fused else expected
        self.operations = 2 * expected.numel() * self.weight[0].numel()
        elements = self.inputs[0].numel() + self.weight.numel() + expected.numel()
        self.floor = max(
            self.operations / PEAK_OPERATIONS, dtype.itemsize * elements / PEAK_BYTES, LAUNCH
        )

    def with_vicino(self, function: Callable[..., Any], x: Tensor, **options: Any) -> Any:
        return function(
            x,
            self.weight,
            self.bias,
            *self.geometry,
            activation=self.activation,
            tf32=self.tf32,
            **options,
        )

    def with_torch(self, x: Tensor) -> Tensor:
        if self.activation and x.is_cuda:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.geometry)
        out = torch.conv2d(x, self.weight, self.bias, *self.geometry)
        return out.relu_() if self.activation else out

    def times(self, ours: Mapping[str, Convolve]) -> dict[str, float]:
        """Check and time each of `ours`, and "torch". Each gets the better of two turns."""
        calls = {**ours, "torch": self.with_torch}
        for name, convolve in calls.items():
            tolerance = 2e-2 if name == "torch" or self.tf32 else 2e-3
            expect(name, convolve(self.inputs[0]), self.expected, tolerance, tolerance)
        turns = [{name: self.time(convolve) for name, convolve in calls.items()} for _ in range(2)]
        return {name: min(turn[name] for turn in turns) for name in calls}

    def time(self, convolve: Convolve) -> float:
        time.sleep(REST)
        inputs = itertools.cycle(self.inputs)
        timer = graph_time if self.weight.is_cuda else wall_time
        return timer(lambda: convolve(next(inputs)))


def name_of(config: vicino.ConvConfig) -> str:
    return f"{config.loop} {config.block_m}x{config.block_n}x{config.block_k}"


def measure_gradient(problem: Problem) -> tuple[dict[str, str], dict[str, float]]:
    """Of the input alone."""
    x, weight, (stride, padding, dilation, groups) = (
        problem.inputs[0],
        problem.weight,
        problem.geometry,
    )
    problem.inputs = [problem.with_torch(one) for one in problem.inputs]
    sides = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    extra = [(n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in sides]

    def ours(gradient: Tensor) -> Any:
        window = stride, padding, extra, groups, dilation
        return vicino.conv_transpose2d(gradient, weight, None, *window, tf32=problem.tf32)

    def theirs(gradient: Tensor) -> Any:
        window = stride, padding, dilation, False, [0, 0], groups
        wanted = [True, False, False]
        return torch.ops.aten.convolution_backward(gradient, x, weight, None, *window, wanted)[0]

    expect("the gradient", ours(problem.inputs[0]), theirs(problem.inputs[0]).float(), 2e-2, 2e-2)
    own, other = (min(problem.time(call) for _ in range(2)) for call in (ours, theirs))
    row = {"Vicino": f"{own:,.1f}", "torch": f"{other:,.1f}", "Speed-up": f"{other / own:.2f}"}
    return row, {"Speed-up": other / own}


def measure(
    problem: Problem, options: argparse.Namespace
) -> tuple[dict[str, str], dict[str, float]]:
    """Return a row of the table, and the ratios to average."""
    x = problem.inputs[0]
    if not x.is_cuda:
        ours, theirs = problem.times({"ours": partial(problem.with_vicino, vicino.conv2d)}).values()
        row = {"GFLOP/s": f"{problem.operations / ours / 1e3:.0f}", "torch": f"{theirs:,.0f}"}
        row = {"Vicino": f"{ours:,.0f}"} | row | {"Speed-up": f"{theirs / ours:.2f}"}
        return row, {"Speed-up": theirs / ours}

    configs = problem.with_vicino(vicino.conv_configs, x)
    config = next(config for config in configs if options.loop in {None, config.loop})
    calls = {"untuned": partial(problem.with_vicino, vicino.conv2d, config=config)}
    row, ratios = {}, {}
    if options.tune:
        start = time.perf_counter()
        config = problem.with_vicino(vicino.tune_conv2d, x, verbose=False)
        row = {"Tuning, s": f"{time.perf_counter() - start:.1f}"}
        calls["tuned"] = partial(problem.with_vicino, vicino.conv2d)
    times = problem.times(calls)
    ours, theirs = times.get("tuned", times["untuned"]), times["torch"]
    if options.tune:
        row = {"Untuned": f"{times['untuned']:.1f}"} | row
        ratios = {"Untuned time over tuned": times["untuned"] / ours}
    return {
        "Vicino": f"{ours:.1f}",
        "cuDNN": f"{theirs:.1f}",
        "Speed-up": f"{theirs / ours:.2f}",
        "TFLOP/s": f"{problem.operations / ours / 1e6:.0f}",
        "Floor": f"{problem.floor:.1f}",
        "Share of floor": f"{problem.floor / ours:.0%}",
        "Kernel": name_of(config),
    } | row, {"Speed-up": theirs / ours} | ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ALL_LAYERS, metavar="NAME")
    sets = parser.add_mutually_exclusive_group()
    for flag, layers, text in [
        ("--held-out", HELD_OUT, "ten layers that the cost model has not seen"),
        ("--batch-one", BATCH_ONE, "deep layers at batch 1"),
        ("--other-kinds", OTHER_KINDS, "TF32, NCHW, depthwise and grouped layers"),
    ]:
        sets.add_argument(flag, action="store_const", dest="layers", const=layers, help=text)
    parser.add_argument("--fused", action="store_true", help="with bias and ReLU")
    parser.add_argument(
        "--plain-weight", action="store_true", help="F,C,KH,KW weights, repacked in each call"
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--tune", action="store_true", help="also tune, and report the winner")
    choice.add_argument("--loop", help="take the planner's first with this main loop, such as mma")
    choice.add_argument("--gradient", action="store_true", help="time the input's gradient")
    add_device_argument(parser)
    options = parser.parse_args()

    device = choose_device(options.device)
    if device.ordinal is not None:
        torch.cuda.set_device(device.ordinal)
    torch.manual_seed(0)
    torch.set_num_threads(_core.cpu_threads())
    print(f"On {device.name}, in microseconds:\n")
    all_ratios: list[dict[str, float]] = []
    for name in options.only or options.layers or LAYERS:
        torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = (
            False  # for the reference
        )
        problem = Problem(
            ALL_LAYERS[name],
            "cpu" if device.ordinal is None else "cuda",
            options.fused,
            options.plain_weight,
        )
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, problem.tf32
        row, ratios = measure_gradient(problem) if options.gradient else measure(problem, options)
        print_row({"Layer": name} | row, heading=not all_ratios)
        all_ratios.append(ratios)
    print()
    for name in all_ratios[0]:
        mean = statistics.geometric_mean(ratios[name] for ratios in all_ratios)
        print(f"{name}: {mean:.2f} (geometric mean)")


if __name__ == "__main__":
    main()
