"""`MinkowskiEngine.utils`: batching clouds, quantizing them, and initializing kernels."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from vicino._sites import merge_sites
from vicino.compat.MinkowskiEngine._manager import first_rows
from vicino.compat.MinkowskiEngine._options import lacks
from vicino.compat.MinkowskiEngine._sites import cells_of

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "kaiming_normal_",
    "sparse_collate",
    "sparse_quantize",
    "unique_coordinate_map",
]


def as_tensor(array: Any) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(np.array(array))


def floored(values: Tensor) -> Tensor:
    return values.floor() if values.is_floating_point() else values


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """Each cloud's rows after its number, on the CPU by default. Integers are rounded down."""
    clouds = [as_tensor(cloud) for cloud in coords]
    shapes = {cloud.shape[1:] for cloud in clouds}
    if len(shapes) != 1 or clouds[0].dim() != 2:
        raise ValueError(
            f"coords has the shapes {[tuple(cloud.shape) for cloud in clouds]}; it must be a "
            "sequence of (N, D) arrays with one D"
        )
    if not dtype.is_floating_point:
        clouds = [floored(cloud) for cloud in clouds]
    parts = [cloud.to("cpu" if device is None else device, dtype) for cloud in clouds]
    return torch.cat([pad(part, (1, 0), value=number) for number, part in enumerate(parts)])


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """Only the coordinates go to `device`. Labels that are no arrays stay a list."""
    if device is None and len(coords) and isinstance(coords[0], Tensor):
        device = coords[0].device
    coordinates = batched_coordinates(coords, dtype, device)
    features = torch.cat([as_tensor(cloud) for cloud in feats])
    if len(coordinates) != len(features):
        raise ValueError(
            f"coords has {len(coordinates)} rows in all, and feats {len(features)}; "
            "they must be equal"
        )
    if labels is None:
        return coordinates, features
    if not isinstance(labels[0], (Tensor, np.ndarray)):
        return coordinates, features, list(labels)
    return coordinates, features, torch.cat([as_tensor(cloud) for cloud in labels])


def batch_sparse_collate(
    data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """A `collate_fn`. It drops the clouds from the first that exceeds a positive limit."""

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Any]) -> tuple[Any, ...]:
        kept = len(list_data)
        if self.limit_numpoints > 0:
            totals = np.cumsum([len(item[0]) for item in list_data])
            kept = int((totals <= self.limit_numpoints).sum())
        if kept == 0:
            raise ValueError(f"no cloud of the batch fits limit_numpoints, {self.limit_numpoints}")
        if kept < len(list_data):
            message = "only %d of a batch's %d clouds fit limit_numpoints"
            logging.getLogger(__name__).warning(message, kept, len(list_data))
        return batch_sparse_collate(list_data[:kept], self.dtype, self.device)


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Any = 1) -> tuple[Tensor, Tensor]:
    """The first row of each distinct one, and each row's place among those."""
    if coordinates.dim() != 2:
        raise ValueError(f"coordinates has shape {tuple(coordinates.shape)}; it must be (N, D)")
    if coordinates.shape[1] > 4:
        lacks(f"quantization in more than 4 columns, and coordinates has {coordinates.shape[1]}")
    cells = cells_of(pad(coordinates, (4 - coordinates.shape[1], 0)))
    if len(cells):  # the first column is no batch index here, and may be negative
        cells[:, 0] -= cells[:, 0].min()
    sites, places = merge_sites(cells)
    return first_rows(places, len(sites)), places.long()


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """Keeps each cell's first point. A cell whose labels differ gets `ignore_label`.

    As in MinkowskiEngine, cells and maps are torch tensors unless NumPy coordinates come with
    labels, and labels turn `return_maps_only` off.
    """
    for name, rows in {"features": features, "labels": labels}.items():
        if rows is not None and len(rows) != len(coordinates):
            raise ValueError(f"{name} has {len(rows)} rows; coordinates has {len(coordinates)}")
    stays_numpy = labels is not None and not isinstance(coordinates, Tensor)
    if quantization_size is not None:
        size = quantization_size
        if not np.isscalar(size):
            is_tensor = isinstance(coordinates, Tensor)
            size = torch.as_tensor(size).float().to(coordinates.device) if is_tensor else size
        coordinates = coordinates / (size if isinstance(coordinates, Tensor) else np.array(size))
    cells = floored(as_tensor(coordinates)).to(device)
    firsts, places = unique_coordinate_map(cells)
    if return_maps_only and labels is None:
        return (firsts, places) if return_inverse else firsts

    def as_returned(values: Tensor) -> Any:
        return values.cpu().numpy() if stays_numpy else values

    results = [as_returned(cells[firsts].int())]
    if features is not None:
        rows = firsts.to(features.device) if isinstance(features, Tensor) else firsts.cpu().numpy()
        results.append(features[rows])
    if labels is not None:
        of_points = as_tensor(labels).to(device, torch.int32)
        of_cells = of_points[firsts]
        of_cells[places[of_points != of_cells[places]]] = ignore_label
        results.append(as_returned(of_cells))
    results += [as_returned(firsts)] * return_index + [as_returned(places)] * return_inverse
    return results[0] if len(results) == 1 else tuple(results)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: Any = "fan_in", nonlinearity: Any = "leaky_relu"
) -> Tensor:
    """For a kernel (taps, C, F). As in MinkowskiEngine, a matrix is read as (F, C)."""
    if tensor.dim() not in {2, 3}:
        raise ValueError(f"tensor has shape {tuple(tensor.shape)}; it must have 2 or 3 axes")
    shape = tensor.shape if tensor.dim() == 2 else tensor.shape[::-1]  # in torch's order
    drawn = torch.nn.init.kaiming_normal_(tensor.new_empty(shape), a, mode, nonlinearity)
    with torch.no_grad():
        return tensor.copy_(drawn.view(tensor.shape))
