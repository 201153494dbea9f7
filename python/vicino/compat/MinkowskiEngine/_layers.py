"""The base classes, and the layers that treat each row of features alone."""

from typing import Any

import torch
from torch import nn

from vicino.compat.MinkowskiEngine._rows import Rows, check_kind

# torch's layers that have a namesake, such as MinkowskiReLU.
NONLINEARITIES = """
    AlphaDropout CELU Dropout ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU
    LogSigmoid LogSoftmax PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus
    Softshrink Softsign Tanh Tanhshrink Threshold
"""

__all__ = [
    "MinkowskiLinear",
    "MinkowskiModuleBase",
    "MinkowskiNetwork",
    "MinkowskiNonlinearityBase",
    "MinkowskiSinusoidal",
    "MinkowskiToFeature",
]


class MinkowskiModuleBase(nn.Module):
    pass


class MinkowskiNetwork(nn.Module):
    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    MODULE: type[nn.Module]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*arguments, **options)

    def forward(self, input: Rows) -> Rows:
        return check_kind(input, Rows)._with(self.module(input._F))


for kind in NONLINEARITIES.split():
    name, members = f"Minkowski{kind}", {"MODULE": getattr(nn, kind), "__module__": __name__}
    globals()[name] = type(name, (MinkowskiNonlinearityBase,), members)
    __all__.append(name)


class MinkowskiLinear(nn.Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)

    def forward(self, input: Rows) -> Rows:
        return check_kind(input, Rows)._with(self.linear(input._F))


class MinkowskiSinusoidal(MinkowskiModuleBase):
    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel, self.out_channel = in_channel, out_channel
        self.kernel, self.bias, self.coef = (
            nn.Parameter(torch.rand(rows, out_channel)) for rows in (in_channel, 1, 1)
        )

    def forward(self, input: Rows) -> Rows:
        angles = check_kind(input, Rows)._F @ self.kernel + self.bias
        return input._with(self.coef * angles.sin())


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Rows) -> torch.Tensor:
        return check_kind(x, Rows, "x")._F
