"""Attention under autocast, and its gradient."""

from typing import Any

import torch
from torch import Tensor

from vicino._torch.conv import lowered
from vicino._torch.operator import OPERATORS, Named
from vicino._watch import is_autocast

forward, backward = OPERATORS["attention"], OPERATORS["attention_backward"]


def attention(qkv: Tensor, offsets: Tensor, **options: Any) -> Any:
    if is_autocast(qkv):
        qkv = lowered(qkv, torch.get_autocast_dtype(qkv.device.type))
    return forward(qkv, offsets, **options)


@forward.gradient(lambda arguments, results: arguments | results)
def attention_gradient(kept: Named, gradients: Named, _needed: set[str]) -> Named:
    return {"qkv": backward.on(kept, of_values=gradients["values"])}
