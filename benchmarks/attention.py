"""Time attention in runs of 1,024 rows beside torch's FlashAttention-2, forward and backward.

Vicino gathers its rows through a random order. The peer gets them already in place.
"""

import argparse
import statistics
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import vicino
from table import print_row
from timing import graph_time, wall_time

RUN = 1024
SHAPES = [(116, 2, 16), (116, 4, 16), (32, 4, 16), (8, 8, 16), (2, 16, 16), (116, 3, 32)]


def times_of(attend: Callable[[], Tensor], leaves: list[Tensor], slope: Tensor) -> list[float]:
    """Forward, and forward with backward."""

    def forward() -> None:
        with torch.no_grad():
            attend()

    def both() -> None:
        torch.autograd.grad(attend(), leaves, slope)

    both()
    return [graph_time(call) if slope.is_cuda else wall_time(call, 0.2) for call in (forward, both)]


def measure(runs: int, heads: int, width: int, device: str) -> tuple[list[float], list[float]]:
    dtype = torch.float16 if device == "cuda" else torch.float32
    rows = runs * RUN
    qkv = torch.randn(rows, 3, heads, width, dtype=dtype, device=device, requires_grad=True)
    slope = torch.randn_like(qkv[:, 0])
    order = torch.randperm(rows, dtype=torch.int32, device=device)
    offsets = torch.arange(0, rows + 1, RUN, device=device)

    def by_heads(tensor: Tensor) -> Tensor:
        return tensor.detach().reshape(runs, RUN, heads, width).transpose(1, 2)

    q, k, v = (by_heads(part).requires_grad_() for part in qkv[order].unbind(1))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        expected = scaled_dot_product_attention(q, k, v).detach()
        peer = times_of(lambda: scaled_dot_product_attention(q, k, v), [q, k, v], by_heads(slope))
    result = by_heads(vicino.attention(qkv, offsets, order=order)[order])
    torch.testing.assert_close(result, expected, atol=2e-3, rtol=0)
    return peer, times_of(lambda: vicino.attention(qkv, offsets, order=order), [qkv], slope)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--most-runs", type=int, default=116, help="fewer suit a CPU")
    options = parser.parse_args()
    ratios: list[list[float]] = []
    for runs, heads, width in SHAPES:
        count = min(runs, options.most_runs)
        peer, ours = measure(count, heads, width, options.device)
        ratios.append([theirs / time for theirs, time in zip(peer, ours, strict=True)])
        row = {"Rows x heads x channels": f"{count * RUN:,} x {heads} x {width}"}
        for i, name in enumerate(["forward", "with backward"]):
            row[f"torch, {name}"] = f"{peer[i]:,.1f}"
            row[f"Vicino, {name}"] = f"{ours[i]:,.1f} ({ratios[-1][i]:.2f}x)"
        print_row(row, len(ratios) == 1)
    forward, both = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric means: {forward:.2f}x forward, and {both:.2f}x with the backward pass.")


if __name__ == "__main__":
    main()
