"""benchmarks/fit_cost_model.py, on timings that are made up from known constants."""

import importlib
import json
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import torch

import vicino

H100 = {"arch": 90, "multiprocessors": 132}
LAYERS = ["camera-3x3", "camera-deep", "r50-1x1-down", "rgbd-stem", "depthwise-b1", "tf32-camera"]


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        module = importlib.import_module("fit_cost_model")
        driver = module.build_driver()
        patch.setattr(module, "build_driver", lambda: driver)
        yield module


def ranked(script, name):
    layer = script.ALL_LAYERS[name]
    window = layer.channels // layer.groups, layer.size, layer.size
    options = {"dtype": torch.float32 if layer.tf32 else torch.float16}
    options["memory_format"] = torch.channels_last
    x, weight = torch.empty(layer[:4], **options), torch.empty(layer.filters, *window, **options)
    geometry = layer.stride, layer.padding, layer.dilation, layer.groups
    configs = vicino.conv_configs(x, weight, None, *geometry, tf32=layer.tf32, arch="sm_90")
    return [script.Timing(name, config, 0) for config in configs]


def cycles(script, timings, constants):
    model = script.Model(script.build_driver(), timings, **H100)
    return model.cycles(np.array(list(constants.values())))


def test_the_script_ranks_plans_as_the_planner_does(script):
    for name in script.LAYERS:
        found = cycles(script, ranked(script, name), script.present_constants())
        assert (np.diff(found) >= -1e-9 * found[1:]).all(), name
        assert found[-1] > found[0] > 0


def test_it_finds_the_constants_behind_the_timings(script, tmp_path, monkeypatch, capsys):
    true = script.present_constants() | {"split_k_rate": 6, "hopper_tile_cycles": 900}
    timings = [timing for name in LAYERS for timing in ranked(script, name)[:40]]
    noise = np.random.default_rng(0).normal(1, 0.002, len(timings))
    times = (cycles(script, timings, true) / 1500 + 2) * noise
    rows = [[t.layer, astuple(t.config), time] for t, time in zip(timings, times, strict=True)]
    (tmp_path / "t.json").write_text(json.dumps({"format": 1, **H100, "timings": rows}))
    monkeypatch.setattr("sys.argv", ["fit", "--load", str(tmp_path / "t.json")])
    script.main()
    lines = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    table = {name: cells for name, *cells in lines}
    assert float(table["fitted"][0].rstrip("%")) < 0.5 < 3 < float(table["present"][0].rstrip("%"))
    for name in ("split_k_rate", "hopper_tile_cycles"):
        assert float(table[name][1]) == pytest.approx(true[name], rel=0.2)
    assert table["grouped_block_cycles"] == ["2500", "unused"]
