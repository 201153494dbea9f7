"""A program as a CUDA graph, on inputs and outputs of its own."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from vicino._optimize.rows import Room

Run = Callable[..., list[Tensor]]

# torch's tracer and its graph capture both keep state for the whole process.
CAPTURING = threading.RLock()


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Graph:
    """Callers on different streams take turns, in the order of their calls."""

    def __init__(self, run: Callable[[], list[Tensor]], inputs: Sequence[Tensor]) -> None:
        self.inputs, self.device = inputs, inputs[0].device
        self.graph = torch.cuda.CUDAGraph()
        self.stream = torch.cuda.current_stream(self.device)
        # cuBLAS has a workspace for each stream, which graphs that run at once must not share.
        side_stream = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]
        side_stream.wait_stream(self.stream)
        with CAPTURING, torch.cuda.device(self.device), torch.cuda.stream(side_stream):
            run()
            with torch.cuda.graph(
                self.graph, stream=side_stream, capture_error_mode="thread_local"
            ):
                self.outputs = run()
        self.stream.wait_stream(side_stream)

    def take_turn(self) -> None:
        stream = torch.cuda.current_stream(self.device)
        if stream != self.stream:
            stream.wait_stream(self.stream)
            self.stream = stream
            for tensor in (*self.inputs, *self.outputs):
                tensor.record_stream(stream)

    def replay(self) -> None:
        self.graph.replay()

    def is_running(self) -> bool:
        return not self.stream.query()


class Replay:
    """It keeps the examples as its inputs. `written` numbers those that the program changes."""

    def __init__(self, run: Run, examples: Sequence[Tensor], written: Sequence[int]) -> None:
        self.lock, self.written = threading.Lock(), written
        self.inputs = list(examples)
        self.graph = Graph(lambda: run(*self.inputs), self.inputs)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        with self.lock:
            self.graph.take_turn()
            for static, passed in zip(self.inputs, tensors, strict=True):
                static.copy_(passed)
            self.graph.replay()
            for number in self.written:
                tensors[number].copy_(self.inputs[number])
            return [output.clone() for output in self.graph.outputs]


def with_room(count: int) -> int:
    """Frames that are a fifth apart share a graph."""
    return count + count // 4 + 16


class PaddedReplay:
    """For a program whose rows vary. Its last outputs are the sizes of its sets of sites.

    `of_inputs` and `of_outputs` give each tensor's place among all the counts, or None.
    """

    def __init__(
        self, run: Run, of_inputs: Sequence[int | None], of_outputs: Sequence[int | None]
    ) -> None:
        self.lock = threading.Lock()
        self.run, self.of_inputs, self.of_outputs = run, of_inputs, of_outputs
        self.capacities: list[int] = []
        self.graph: Any = None

    def input_counts(self, tensors: Sequence[Tensor]) -> list[int]:
        pairs = zip(self.of_inputs, tensors, strict=True)
        return list({place: len(tensor) for place, tensor in pairs if place is not None}.values())

    def fit(self, counts: Sequence[int]) -> bool:
        return all(count <= most for count, most in zip(counts, self.capacities, strict=False))

    def __call__(self, tensors: Sequence[Tensor]) -> list[Any]:
        counts = self.input_counts(tensors)
        with self.lock:
            if self.graph is not None and self.fit(counts):
                self.graph.take_turn()
                self.load(tensors)
                outputs, sizes = self.replay()
                all_counts = counts + sizes
                if self.fit(all_counts):
                    pairs = zip(outputs, self.of_outputs, strict=True)
                    trimmed = [t if n is None else t[: all_counts[n]] for t, n in pairs]
                    return [*trimmed, *all_counts[len(counts) :]]
            # Later sets were counted from a cut one, so only a run without padding knows them all.
            results = self.run(*tensors)
            all_counts = counts + [int(size) for size in results[len(self.of_outputs) :]]
            if self.graph is None or not self.fit(all_counts):
                self.grow(tensors, all_counts, len(counts))
            return results

    def replay(self) -> tuple[list[Tensor], list[int]]:
        """Returns once the sets are counted, so that Python goes on while the layers still run."""
        self.sizes.fill(-1)
        try:
            self.graph.replay()
            outputs = [output.clone() for output in self.graph.outputs]
            while -1 in self.sizes.tolist() and self.graph.is_running():
                pass
        except BaseException:
            while self.graph.is_running():  # or its sizes could be taken for the next frame's
                pass
            raise
        return outputs, self.sizes.tolist()

    def load(self, tensors: Sequence[Tensor]) -> None:
        for number, (static, passed) in enumerate(zip(self.inputs, tensors, strict=True)):
            if self.of_inputs[number] is None:
                static.copy_(passed)
                continue
            static[: len(passed)].copy_(passed)
            if len(passed) < self.filled[number]:
                static[len(passed) :].fill_(torch.nan if static.is_floating_point() else -1)
            self.filled[number] = len(passed)

    @torch.inference_mode(False)
    @torch.no_grad()
    def grow(self, tensors: Sequence[Tensor], counts: Sequence[int], first_set: int) -> None:
        if self.graph is not None:
            self.graph.take_turn()
        self.graph = None
        before = self.capacities or [0] * len(counts)
        self.capacities = [max(with_room(n), old) for n, old in zip(counts, before, strict=True)]
        self.inputs = [
            passed.clone()
            if place is None
            else passed.new_empty(self.capacities[place], *passed.shape[1:])
            for place, passed in zip(self.of_inputs, tensors, strict=True)
        ]
        self.filled = [0 if static.dim() == 0 else len(static) for static in self.inputs]
        self.load(tensors)
        sizes = torch.empty(
            len(counts) - first_set, dtype=torch.int32, device="cpu", pin_memory=tensors[0].is_cuda
        )
        room, self.sizes = Room(self.capacities[first_set:], sizes), sizes.numpy()
        self.graph = Graph(
            lambda: self.run(*self.inputs, room)[: len(self.of_outputs)], self.inputs
        )
