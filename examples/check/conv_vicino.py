"""A candidate for conv_problem.py. Built under the same seed, it draws the same weights."""

from vicino.nn import Conv2d


class ModelNew(Conv2d):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=False)
        self.half()
