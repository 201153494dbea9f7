"""The point functions and layers of `mmcv.ops`. Features are (B, C, N), and indices int32."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vicino.compat import _calls
from vicino.compat import pointnet2_utils as utils
from vicino.compat._coordinates import check_clouds
from vicino.compat._packages import mmcv_ext, pointnet2_stack
from vicino.compat._packages.pointnet2_ext import sample_all as furthest_point_sample
from vicino.compat.pointnet2_utils import GroupAll, three_interpolate, three_nn

__all__ = [
    "GroupAll",
    "PointsSampler",
    "QueryAndGroup",
    "ball_query",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "gather_points",
    "grouping_operation",
    "knn",
    "three_interpolate",
    "three_nn",
]

gather_points = utils.gather_operation


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    out = points_dist.new_empty(len(points_dist), num_points, dtype=torch.int32)
    left = points_dist.new_full(points_dist.shape[:2], 1e10)
    mmcv_ext.furthest_point_sampling_with_dist_forward(points_dist, left, out)
    return out


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    if not min_radius < max_radius:
        raise ValueError(f"min_radius is {min_radius}; it must be below max_radius, {max_radius}")
    idx = xyz.new_zeros(*center_xyz.shape[:-1], sample_num, dtype=torch.int32)
    options: dict[str, Any] = {"max_radius": max_radius, "nsample": sample_num}
    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        mmcv_ext.ball_query_forward(center_xyz, xyz, idx, min_radius=min_radius, **options)
    else:
        clouds = center_xyz, center_xyz_batch_cnt, xyz, xyz_batch_cnt
        mmcv_ext.stack_ball_query_forward(*clouds, idx, **options)
    return idx


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """(B, k, M), padded with 0."""
    clouds = xyz, xyz if center_xyz is None else center_xyz
    points, queries = (cloud.detach().mT if transposed else cloud.detach() for cloud in clouds)
    check_clouds(3, xyz=points, center_xyz=queries)
    indices, squares = _calls.knn(points, queries, k)
    found: Tensor = indices.where(squares < 1e10, 0).mT.contiguous()
    return found


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    if features_batch_cnt is None or indices_batch_cnt is None:
        return utils.grouping_operation(features, indices)
    rows = pointnet2_stack.grouped(features, features_batch_cnt, indices, indices_batch_cnt)
    return rows.contiguous()


class QueryAndGroup(nn.Module):
    """Groups a ball or, without `max_radius`, the nearest points: (B, 3 + C, M, sample_num)."""

    def __init__(
        self,
        max_radius: float | None,
        sample_num: int,
        min_radius: float = 0.0,
        use_xyz: bool = True,
        return_grouped_xyz: bool = False,
        normalize_xyz: bool = False,
        uniform_sample: bool = False,
        return_unique_cnt: bool = False,
        return_grouped_idx: bool = False,
    ) -> None:
        super().__init__()
        if return_unique_cnt > uniform_sample or (normalize_xyz and max_radius is None):
            raise ValueError("return_unique_cnt needs uniform_sample, and normalize_xyz a radius")
        self.min_radius, self.max_radius, self.sample_num = min_radius, max_radius, sample_num
        self.use_xyz, self.normalize_xyz = use_xyz, normalize_xyz
        self.uniform_sample, self.return_unique_cnt = uniform_sample, return_unique_cnt
        self.return_grouped_xyz, self.return_grouped_idx = return_grouped_xyz, return_grouped_idx

    def forward(
        self, points_xyz: Tensor, center_xyz: Tensor, features: Tensor | None = None
    ) -> Any:
        if features is None and not self.use_xyz:
            raise ValueError("features is None and use_xyz is False, so there is nothing to group")
        if self.max_radius is None:
            idx = knn(self.sample_num, points_xyz, center_xyz).mT.contiguous()
        else:
            radii = self.min_radius, self.max_radius
            idx = ball_query(*radii, self.sample_num, points_xyz, center_xyz)
        idx, counts = padded_at_random(idx) if self.uniform_sample else (idx, None)
        positions = grouping_operation(points_xyz.mT, idx)
        steps = positions - center_xyz.mT[..., None]
        steps = steps / self.max_radius if self.normalize_xyz and self.max_radius else steps
        grouped = None if features is None else grouping_operation(features, idx)
        joined = utils._with_positions(steps.contiguous(), grouped, self.use_xyz)
        wanted = self.return_grouped_xyz, self.return_unique_cnt, self.return_grouped_idx
        more = [value for value, on in zip((positions, counts, idx), wanted, strict=True) if on]
        return (joined, *more) if more else joined


def padded_at_random(idx: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's distinct indices, ascending, then draws from them. The counts are on the CPU."""
    ordered = idx.sort().values
    repeats = ordered.diff(prepend=ordered[..., :1] - 1) == 0
    distinct = ordered.gather(2, repeats.byte().argsort(stable=True))
    counts = (~repeats).sum(2, True)
    slots = torch.arange(idx.shape[2], device=idx.device)
    draws = torch.randint(2**31, idx.shape, device=idx.device) % counts
    return distinct.gather(2, slots.where(slots < counts, draws)), counts[..., 0].float().cpu()


class PointsSampler(nn.Module):
    """Samples ranges by coordinates ("D-FPS"), features too ("F-FPS") or both ("FS")."""

    def __init__(
        self,
        num_point: Sequence[int],
        fps_mod_list: Sequence[str] = ("D-FPS",),
        fps_sample_range_list: Sequence[int] = (-1,),
    ) -> None:
        super().__init__()
        if unknown := set(fps_mod_list) - {"D-FPS", "F-FPS", "FS"}:
            raise KeyError(f"fps_mod_list has {min(unknown)!r}; it may have D-FPS, F-FPS and FS")
        self.num_point, self.fps_sample_range_list = num_point, fps_sample_range_list
        self.stages = list(zip(num_point, fps_mod_list, fps_sample_range_list, strict=True))

    def forward(self, points_xyz: Tensor, features: Tensor | None) -> Tensor:
        samples, first = [], 0
        for count, mode, end in self.stages:
            part = slice(first, None if end == -1 else end)
            spaces = [] if mode == "F-FPS" else [points_xyz[:, part]]
            if mode != "D-FPS":
                if features is None:
                    raise ValueError(f"features is None, but {mode} needs them")
                spaces.insert(0, torch.cat([points_xyz[:, part], features.mT[:, part]], 2))
            samples += [furthest_point_sample(space, count) + first for space in spaces]
            first = end
        return torch.cat(samples, 1)
