"""What the tests of vicino.optimize share."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from vicino._optimize import replay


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
    assert_close(result, expected, rtol=1e-3, atol=1e-4)
    return result


def checked(model, *inputs):
    """Optimized, and compared on other values of the same kind."""
    fast = vicino.optimize(model, *inputs)
    assert_same(fast, model, *(torch.randn_like(x) for x in inputs))
    return fast


class CpuGraph:
    """Stands in for a CUDA graph: fixed inputs and outputs, and no change of any size."""

    def __init__(self, run, _inputs):
        self.run, self.outputs = run, [output.clone() for output in run()]

    def take_turn(self):
        pass

    def is_running(self):
        return False

    def replay(self):
        for output, new in zip(self.outputs, self.run(), strict=True):
            assert output.shape == new.shape
            output.copy_(new)


@pytest.fixture(params=["cpu", "replayed", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request, monkeypatch):
    """A device. In deterministic mode, no layer is left in torch for being faster there."""
    torch.manual_seed(0)
    if request.param == "replayed":
        monkeypatch.setattr(replay, "has_graphs", lambda _: True)
        monkeypatch.setattr(replay, "Graph", CpuGraph)
    torch.use_deterministic_algorithms(request.param != "cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield "cuda" if request.param == "cuda" else "cpu"
    torch.use_deterministic_algorithms(False)
