"""Other libraries' coordinates and radii, as Vicino takes them."""

from torch import Tensor


def check_clouds(axes: int, **clouds: Tensor) -> None:
    """Under the other library's names. `axes` is each one's rank."""
    first, *_ = clouds
    for name, cloud in clouds.items():
        if not isinstance(cloud, Tensor):
            raise TypeError(f"{name} is of type {type(cloud).__name__}; it must be a torch tensor")
        if cloud.dim() != axes:
            raise ValueError(f"{name} has shape {tuple(cloud.shape)}; it must have {axes} axes")
        if cloud.shape[-1] != clouds[first].shape[-1]:
            raise ValueError(
                f"{name} has points of {cloud.shape[-1]} dimensions, but {first} has "
                f"{clouds[first].shape[-1]}; they must be equal"
            )


def as_float32(radius: float) -> float:
    """Round to 24 bits, by Veltkamp's splitting, which torch.compile can follow."""
    if not radius < 1e38:
        return radius
    scaled = radius * (2.0**29 + 1)
    return scaled - (scaled - radius)
