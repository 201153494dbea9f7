"""`MinkowskiEngine.modules.resnet_block`: the residual blocks of He et al. (2016)."""

from typing import Any

from torch import nn

from vicino._rows import is_untouched
from vicino._sparse_block import Epilogue
from vicino._watch import is_traced
from vicino.compat.MinkowskiEngine import _layers
from vicino.compat.MinkowskiEngine._convolution import MinkowskiConvolution
from vicino.compat.MinkowskiEngine._normalization import MinkowskiBatchNorm
from vicino.compat.MinkowskiEngine._rows import check_kind
from vicino.compat.MinkowskiEngine._tensor import SparseTensor

__all__ = ["BasicBlock", "Bottleneck"]

MinkowskiReLU = vars(_layers)["MinkowskiReLU"]


class Residual(nn.Module):
    """Its layers are `conv1`, `norm1`, `conv2` and so on."""

    expansion: int
    kernel_sizes: tuple[int, ...]  # the first of 3 has the stride

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        sizes = self.kernel_sizes
        widths = inplanes, *[planes] * (len(sizes) - 1), planes * self.expansion
        for i, size in enumerate(sizes):
            window = size, stride if i == sizes.index(3) else 1, dilation if size > 1 else 1
            conv = MinkowskiConvolution(widths[i], widths[i + 1], *window, dimension=dimension)
            self.add_module(f"conv{i + 1}", conv)
            self.add_module(f"norm{i + 1}", MinkowskiBatchNorm(widths[i + 1], momentum=bn_momentum))
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def _unit(self, number: int, x: Any, residual: Any, may_fuse: bool) -> Any:
        """relu(norm(conv(x)) + residual): one operation, unless something watches the parts."""
        layers: Any = self._modules  # a module's attributes are slow to read
        conv, norm = layers[f"conv{number}"], layers[f"norm{number}"]
        if (
            may_fuse
            and is_untouched(conv, MinkowskiConvolution)
            and is_untouched(norm, MinkowskiBatchNorm)
        ):
            return conv._convolve(x, None, Epilogue.of(norm.bn, "relu"), residual)
        out = norm(conv(x))
        if residual is not None:
            out += residual
        return self.relu(out)

    def forward(self, x: Any) -> Any:
        relu, shortcut = self.relu, self.downsample
        may_fuse = (
            not is_traced(check_kind(x, SparseTensor, "x")._F)
            and is_untouched(relu, MinkowskiReLU)
            and is_untouched(relu.module, nn.ReLU)
        )
        out, last = x, len(self.kernel_sizes)
        for number in range(1, last):
            out = self._unit(number, out, None, may_fuse)
        return self._unit(last, out, x if shortcut is None else shortcut(x), may_fuse)


class BasicBlock(Residual):
    expansion, kernel_sizes = 1, (3, 3)


class Bottleneck(Residual):
    expansion, kernel_sizes = 4, (1, 3, 1)
