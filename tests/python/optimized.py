"""What the tests of vicino.optimize share."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from vicino._optimize import verify

needs_dynamo = [
    pytest.mark.skipif(torch.__version__ < "2.7", reason="whole models need torch 2.7"),
    pytest.mark.filterwarnings("error:a part of this model stays in torch"),
]


def trained(model, device="cpu"):
    """In eval mode, with random norms."""
    for norm in model.modules():
        if getattr(norm, "running_var", None) is not None:
            norm.running_var.uniform_(0.5, 2)
            norm.running_mean.normal_(0, 0.2)
            if norm.weight is not None:
                norm.weight.data.uniform_(0.5, 1.2)
                norm.bias.data.normal_(0, 0.2)
    return model.to(device).eval()


class Net(nn.Module):
    """Its forward is `function(self, ...)`."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *arguments, **keywords):
        return self.function(self, *arguments, **keywords)


def unit(inputs=8, outputs=8, size=3, **options):
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


@torch.no_grad()
def assert_same(fast, model, *inputs, **keywords):
    result, expected = fast(*inputs, **keywords), model(*inputs, **keywords)
    assert_close(result, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
    return result


def checked(model, *inputs):
    """Optimized, and compared on other values of the same kind."""
    fast = vicino.optimize(model, *inputs)
    assert_same(fast, model, *(torch.randn_like(x) for x in inputs))
    return fast


def assert_whole(fast, graphs=1):
    text = str(fast)
    assert f"(100%) run in Vicino, in {graphs} graph" in text, text
    assert "missed: 0." in text, text


@pytest.fixture
def where(device, monkeypatch):
    """A device, on which nothing is left in torch for being faster there."""
    torch.manual_seed(0)
    monkeypatch.setattr(verify, "SLOWER", math.inf)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield device
