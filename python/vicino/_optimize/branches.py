"""A sparse network's maps as branches of its CUDA graph.

They need only the sites, and most are too small to fill a GPU, so they run beside the layers.
"""

import itertools
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from vicino._optimize.graphs import name_of

PAIR_STREAMS = 2


def has_maps(module: GraphModule) -> bool:
    return any(name_of(node) == "vicino::site_pairs" for node in module.graph.nodes)


class Branches(Interpreter):
    """For one run, while the current stream is captured."""

    def __init__(self, module: GraphModule, device: torch.device) -> None:
        super().__init__(module)
        self.main = torch.cuda.current_stream(device)
        self.sides = [torch.cuda.Stream(device) for _ in range(1 + PAIR_STREAMS)]  # type: ignore[no-untyped-call]
        self.turns = {
            "vicino::window_sites": itertools.repeat(self.sides[0]),
            "report_sizes": itertools.repeat(self.sides[0]),
            "vicino::site_pairs": itertools.cycle(self.sides[1:]),
        }
        self.start = self.main, self.main.record_event()
        self.ready: dict[Node, tuple[Any, Any]] = {}  # its stream, and the event after it
        # torch would give freed memory to its own stream again, while another still reads it.
        self.shared: list[Any] = []

    def run(self, *arguments: Any, **options: Any) -> Any:
        for side in self.sides:
            side.wait_stream(self.main)
        try:
            return super().run(*arguments, **options)
        finally:
            for side in self.sides:
                self.main.wait_stream(side)

    def run_node(self, node: Node) -> Any:
        name, sources = name_of(node), node.all_input_nodes
        if name == "getitem" and len(sources) == 1:
            self.ready[node] = self.ready.get(sources[0], self.start)
            return super().run_node(node)
        stream = next(self.turns[name]) if name in self.turns else self.main
        for source in sources:
            its_stream, event = self.ready.get(source, self.start)
            if its_stream != stream:
                stream.wait_event(event)
                self.shared.append(self.env[source])
        with torch.cuda.stream(stream):
            result = super().run_node(node)
        if isinstance(result, (torch.Tensor, tuple, list)):
            self.ready[node] = stream, stream.record_event()
        return result
