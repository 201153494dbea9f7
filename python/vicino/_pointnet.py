"""PointNet++'s two layers. Features are channels-last, and NaN coordinates mark padding."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from vicino._mlp import fused, on_groups
from vicino._points import ball_query, farthest_points, interpolate
from vicino._rows import Groups, with_padding_marked
from vicino._torch.operator import TABLES
from vicino._watch import operators


def shared_mlp(in_channels: int, widths: Sequence[int]) -> torch.nn.Sequential:
    if not widths or min(widths) < 1:
        raise ValueError(
            f"mlp has the widths {list(widths)}; it needs one or more, each at least 1"
        )
    layers: list[torch.nn.Module] = []
    for inputs, outputs in pairwise([in_channels, *widths]):
        layers += [
            torch.nn.Linear(inputs, outputs, bias=False),
            torch.nn.BatchNorm1d(outputs),
            torch.nn.ReLU(inplace=True),
        ]
    return torch.nn.Sequential(*layers)


class Scale(torch.nn.Module):
    """One radius of a SetAbstraction. The first layer's inputs are x, y, z, then the features."""

    def __init__(
        self,
        radius: Any,
        max_neighbors: Any,
        in_channels: int,
        widths: Sequence[int],
        normalize: bool,
    ) -> None:
        super().__init__()
        if radius is not None:
            # An empty call reports a wrong setting here, where it was made.
            nothing = torch.empty(0, 3, device="cpu")
            ball_query(nothing, nothing, radius, max_neighbors)
        self.radius = radius
        self.max_neighbors = max_neighbors
        self.unit = radius if normalize and radius else 1.0
        self.mlp: Any = shared_mlp(3 + in_channels, widths)

    def forward(self, points: Tensor, centres: Tensor, features: Tensor | None) -> Tensor:
        if self.radius is None:
            return on_groups(self.mlp, Groups(features, None, points, None, None))
        indices = ball_query(points, centres, self.radius, self.max_neighbors)[0]
        return on_groups(self.mlp, Groups(features, None, points, centres, indices, 1 / self.unit))

    def extra_repr(self) -> str:
        return f"radius={self.radius}, max_neighbors={self.max_neighbors}"


class SetAbstraction(torch.nn.Module):
    """Samples centres, and pools an MLP of each neighbour's relative position and features.

    The MLP and the maximum are fused, so no grouped tensor is made.

    Args:
        samples: The number of farthest points to take as centres, or None for every point.
        radius: One radius, or several whose results are concatenated. None pools the whole cloud.
        max_neighbors: For all radii, or for each.
        in_channels: Of the features; may be 0.
        mlp: The layers' widths, or a list of them for each radius. Each has BatchNorm and ReLU.
        normalize: Divide relative positions by the radius, as PointNeXt does.
    """

    def __init__(
        self,
        samples: int | None,
        radius: float | Sequence[float] | None,
        max_neighbors: int | Sequence[int] | None,
        in_channels: int,
        mlp: Sequence[int] | Sequence[Sequence[int]],
        *,
        normalize: bool = False,
    ) -> None:
        super().__init__()
        radii = radius if isinstance(radius, Sequence) else [radius]
        caps = (
            max_neighbors if isinstance(max_neighbors, Sequence) else [max_neighbors] * len(radii)
        )
        mlps: Any = mlp if mlp and isinstance(mlp[0], Sequence) else [mlp] * len(radii)
        if not 0 < len(radii) == len(caps) == len(mlps):
            raise ValueError(
                f"there are {len(radii)} radii, {len(caps)} max_neighbors and {len(mlps)} MLPs; "
                "each radius needs one of both"
            )
        if radius is None and samples is not None:
            raise ValueError(
                f"samples is {samples}, but radius is None, which pools the whole cloud"
            )
        self.samples = samples
        self.whole = radius is None
        self.in_channels = in_channels
        self.out_channels = sum(widths[-1] for widths in mlps if widths)
        self.scales = torch.nn.ModuleList(
            Scale(reach, cap, in_channels, widths, normalize)
            for reach, cap, widths in zip(radii, caps, mlps, strict=True)
        )

    def forward(
        self, points: Tensor, features: Tensor | None = None, *, point_lengths: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Take (B, P, 3) and (B, P, C). Return the centres (B, S, 3) and their features.

        A cloud that has too few valid points gets NaN centres, with zero features.
        """
        if points.shape[-1] != 3:
            raise ValueError(
                f"points has shape {tuple(points.shape)}; it must be (N, 3) or (B, N, 3)"
            )
        shape = (*points.shape[:-1], self.in_channels)
        came = (*points.shape[:-1], 0) if features is None else tuple(features.shape)
        if came != shape:
            raise ValueError(
                f"features has shape {came}; it must be {shape}, with in_channels last"
            )
        if point_lengths is not None:
            points = with_padding_marked(points, point_lengths=point_lengths)
        centres = self.centres_of(points)
        pooled = [scale(points, centres, features) for scale in self.scales]
        return centres, pooled[0] if len(pooled) == 1 else torch.cat(pooled, -1)

    def centres_of(self, points: Tensor) -> Any:
        if self.whole:
            return points.new_zeros(*points.shape[:-2], 1, 3)
        if self.samples is None:
            return points
        samples = farthest_points(points, self.samples)
        return operators(points, samples).group(points, samples, marks_missing=True)

    def extra_repr(self) -> str:
        return f"samples={self.samples}"


class FeaturePropagation(torch.nn.Module):
    """Interpolates features to a finer cloud, joins that cloud's own, and applies an MLP.

    Args:
        in_channels: Of the interpolated features and the finer cloud's together.
        mlp: The layers' widths. Each has BatchNorm and ReLU.
    """

    def __init__(self, in_channels: int, mlp: Sequence[int]) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.mlp: Any = shared_mlp(in_channels, mlp)

    def forward(
        self,
        points: Tensor,
        queries: Tensor,
        features: Tensor,
        query_features: Tensor | None = None,
        **batch: Any,
    ) -> Tensor:
        """Take `interpolate`'s arguments, and any (B, Q, D) features of the queries.

        A query past its cloud's length, or with a NaN coordinate, gets zeros.
        """
        search = points, queries, tuple(batch.get(name) for name in TABLES)
        # In inference, the MLP interpolates the features as it goes.
        tensors = points, queries, features
        at_once = all(isinstance(one, Tensor) and one.dim() > 1 for one in tensors)
        at_once = at_once and set(batch) <= set(TABLES)
        rows = None if at_once else interpolate(points, queries, features, **batch)
        if (lengths := batch.get("query_lengths")) is not None:
            queries = with_padding_marked(queries, query_lengths=lengths)
        channels = features.shape[-1]
        if query_features is not None:
            if query_features.shape[:-1] != queries.shape[:-1]:
                raise ValueError(
                    f"query_features has shape {tuple(query_features.shape)}, but queries has "
                    f"shape {tuple(queries.shape)}; it needs one row of channels for each query"
                )
            channels += query_features.shape[-1]
        if channels != self.in_channels:
            raise ValueError(
                f"features and query_features have {channels} channels together; "
                f"they must have in_channels, {self.in_channels}"
            )
        in_space = queries.shape[-1] == 3
        if rows is None:
            coarse = Groups(features, query_features, None, queries, None)
            out: Tensor | None = fused(self.mlp, coarse, search=search) if in_space else None
            if out is not None:
                return out
            rows = interpolate(points, queries, features, **batch)
        groups = Groups(rows, query_features, None, queries.detach(), None)
        values = fused(self.mlp, groups) if in_space else None
        return groups.through(self.mlp) if values is None else values
