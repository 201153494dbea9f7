"""PyG's point layers, for `test_run.py` to start under `vicino run`."""

import importlib

import pytest
import torch
from torch.testing import assert_close


def main(device):
    # PyG 2.7 and 2.8 call this as they load, and torch 2.16 no longer has it.
    vars(torch.jit).setdefault("script", lambda compiled: compiled)
    torch_geometric = importlib.import_module("torch_geometric")
    nn = torch_geometric.nn
    print(torch_geometric.__version__)
    assert torch_geometric.typing.WITH_PYG_LIB  # or its examples quit
    graph = torch_geometric.data.Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2)
    with pytest.raises(ImportError, match="requires either 'pyg-lib' or 'torch-sparse'"):
        list(torch_geometric.loader.NeighborLoader(graph, [1]))  # as without Vicino
    assert not torch_geometric.typing.WITH_TORCH_SCATTER
    torch.manual_seed(0)
    pos, batch = torch.rand(90, 3).to(device), torch.arange(90, device=device) // 50
    apart = (pos[:, None] - pos).norm(dim=2).masked_fill(batch[:, None] != batch, torch.inf)
    chosen = nn.fps(pos, batch, 0.5)
    assert batch[chosen].bincount().tolist() == [25, 20]
    centres, own = pos[chosen], batch[chosen]
    edges = nn.radius(pos, centres, 0.3, batch, own, max_num_neighbors=99)
    assert_close(edges, (apart[chosen] < 0.3).nonzero().T)
    assert_close(nn.knn_graph(pos, 4, batch)[0], apart.argsort()[:, 1:5].flatten())
    assert_close(nn.nearest(pos, centres, batch, own), apart[:, chosen].argmin(1))
    assert nn.radius_graph(pos, 0.2, batch).shape == (2, (apart < 0.2).sum() - 90)
    cells = torch.cat([(pos / 0.5).floor(), batch[:, None]], 1)
    assert len(nn.voxel_grid(pos, 0.5, batch, start=0).unique()) == len(cells.unique(dim=0))

    layers = [nn.DynamicEdgeConv(nn.MLP([6, 8]), 5), nn.PointNetConv(nn.MLP([11, 8]), None, False)]
    dynamic, down = model = torch.nn.ModuleList(layers).to(device)
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.03), []
    for _ in range(20):
        pooled = down((dynamic(pos, batch), None), (pos, centres), edges.flip(0))
        loss = (nn.knn_interpolate(pooled, centres, pos, own, batch)[:, :3] - pos).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print("trained" if losses[-1] < losses[0] / 4 else losses)
