"""Searches in plain torch, as the replaced libraries do them on CUDA."""

import torch


def squares(queries, points):
    return (queries[..., :, None, :] - points[..., None, :, :]).square().sum(-1)


def ball(query, points, radius):
    return (squares(query[None], points)[0] < radius**2).nonzero().flatten().tolist()


def nearest(query, points, k):
    return squares(query[None], points)[0].argsort(stable=True)[:k].tolist()


def farthest(points, count, ceiling, start=0, skipped=None):
    """As they sample: a point may come again once no other is farther."""
    left, taken = torch.full_like(points[:, 0], ceiling), [start]
    while len(taken) < count:
        left = left.minimum(squares(points[taken[-1:]], points)[0])
        taken.append(int((left if skipped is None else left.masked_fill(skipped, -1)).argmax()))
    return taken[:count]
