"""vicino.nn.PointTransformerV3 against values that Pointcept's PT-v3m1 and PT-v3m2 gave."""

import pickle
import zlib

import numpy as np
import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    apply_activation_checkpointing,
)
from torch.testing import assert_close

import vicino
from optimized import assert_whole, needs_dynamo, trained, where  # noqa: F401
from vicino._cli import main
from vicino.nn import PointTransformerV3

SMALL = {
    "order": ("z", "hilbert", "hilbert-trans"),
    "stride": (2, 4),
    **{"enc_depths": (2, 3, 1), "enc_channels": (16, 32, 32), "enc_num_head": (1, 2, 2)},
    **{"dec_depths": (3, 1), "dec_channels": (16, 32), "dec_num_head": (1, 2)},
    **{"enc_patch_size": (64, 16, 8), "dec_patch_size": (64, 16), "drop_path": 0},
    "shuffle_orders": False,
}
VARIANTS = {
    "v3m1": {},
    "post-norm without flash": {"pre_norm": False, "enable_flash": False},
    "v3m1's encoder": {"enc_mode": True},
    "sonata": {"sonata": True, "layer_scale": 0.5, "mask_token": True, "stride": (3, 2)},
    "sonata's encoder": {"sonata": True, "enc_mode": True},
}
# From their code in training mode, in float32, with stable sorts and no shuffling.
EXPECTED = {
    "v3m1": [1.85271, 6.33697, -2.24377, 1.15316],
    "post-norm without flash": [-0.9861, -0.91818, 0.78898, -0.18917],
    "v3m1's encoder": [2.08746, -1.12574, -1.0527, -0.01388],
    "sonata": [-0.45665, 2.6038, -0.91996, 0.68068],
    "sonata's encoder": [0.7718, -0.74423, -0.17936, -0.81828],
}


def noise(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.from_numpy(values).float()


def with_noise(model):
    """Each weight follows from its name, so the values also depend on the state dict's keys."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.copy_(noise(name, weight.shape) * (weight[0].numel() + 3) ** -0.5)
            weight.add_(float(name.endswith("weight") and weight.dim() == 1))
    return model


def scene(device="cpu"):
    """Sites repeat, one cloud is shorter than a patch, and the largest cell is 2^5 - 2."""
    cells = torch.from_numpy(np.random.RandomState(0).randint(0, 31, (600, 3)) // [1, 1, 8])
    data = {"grid_coord": cells, "coord": cells / 10, "offset": torch.tensor([30, 400, 600])}
    data |= {"feat": noise("feat", (600, 6)), "mask": noise("mask", 600) > 1}
    return {name: tensor.to(device) for name, tensor in data.items()}


def summary(model, data):
    """Random projections of the features and of the weights' gradients."""

    def projected(name, tensor):
        return (tensor * noise(name, tensor.shape).to(tensor.device)).sum() / tensor.numel() ** 0.5

    feat = model(data).feat
    projected("slope", feat).backward()
    weights = [
        (name, weight) for name, weight in model.named_parameters() if weight.grad is not None
    ]
    return [
        *(projected(salt, feat).item() for salt in "ab"),
        *(
            sum(projected(salt + name, weight.grad).item() for name, weight in weights)
            for salt in "ab"
        ),
    ]


@pytest.mark.parametrize("variant", VARIANTS)
def test_features_and_gradients_match_pointcepts(variant):
    data = scene()
    if variant != "sonata":
        del data["mask"]
    model = with_noise(PointTransformerV3(**SMALL | VARIANTS[variant]))
    assert summary(model, data) == pytest.approx(EXPECTED[variant], abs=2e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["v3m1", "sonata"])
def test_a_gpu_matches_the_cpu_within_attentions_16_bits(variant):
    model = with_noise(PointTransformerV3(**SMALL | VARIANTS[variant])).eval()
    with torch.no_grad():
        expected = model(scene()).feat
        result = model.cuda()(scene("cuda")).feat.cpu()
    assert (result - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, "autocast"])
def test_fused_blocks_match_their_layers(dtype, device, monkeypatch):
    monkeypatch.setattr("vicino._transformer.layers.DEVICES", {device})
    options = SMALL | {"drop_path": 0.5, "qkv_bias": dtype != torch.float32, "enable_flash": False}
    model, data = with_noise(PointTransformerV3(**options)).to(device), scene(device)
    model.enc.enc0.block1.mlp.requires_grad_(False)
    if dtype == torch.bfloat16:
        model, data["feat"] = model.to(dtype), data["feat"].to(dtype)

    def results():
        torch.manual_seed(0)
        with torch.autocast(device, enabled=dtype == "autocast"):
            feat = model(data).feat
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(feat, weights, noise("slope", feat.shape).to(feat))
        return feat, torch.cat([gradient.flatten() for gradient in gradients])

    fused, seen = results(), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.GELU):
            layer.register_forward_hook(lambda layer, *_: seen.append(layer))
    layers = results()
    assert model.dec.dec0.block2.mlp[0].act in seen
    assert fused[0].grad_fn.name() == "FusedBlockBackward" or (dtype, device) == ("autocast", "cpu")
    for ours, theirs in zip(fused, layers, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).norm() <= (1e-5 if dtype == torch.float32 else 0.15) * theirs.norm()


def test_only_training_is_random_and_it_runs_under_autocast():
    for options in {"shuffle_orders": True}, {"drop_path": 0.5}, {"proj_drop": 0.5}:
        torch.manual_seed(0)
        model = PointTransformerV3(**SMALL | options)
        with torch.autocast("cpu", torch.bfloat16):
            first, second = (model(scene()).feat for _ in range(2))
        assert not torch.equal(first, second)
        first.float().square().mean().backward()
        assert all(weight.grad.isfinite().all() for weight in model.parameters())
        copy = pickle.loads(pickle.dumps(model.eval()))
        assert torch.equal(model(scene()).feat, copy(scene()).feat)


def test_other_forms_of_the_input_and_an_empty_cloud():
    class Theirs(dict):
        __getattr__ = dict.__getitem__

    model, data = with_noise(PointTransformerV3(**SMALL)).eval(), scene()
    batch = torch.tensor([0, 2, 3]).repeat_interleave(torch.tensor([30, 370, 200]))
    result = model(
        Theirs(feat=data["feat"], coord=data["grid_coord"] / 2, grid_size=0.5, batch=batch)
    )
    assert isinstance(result, Theirs)
    assert_close(result.feat, model(data).feat)
    assert data.keys() == scene().keys()


def test_the_encoders_levels_lead_back_to_the_input():
    point = PointTransformerV3(**SMALL | {"enc_mode": True})(scene())
    for stride in 4, 2:
        parent, rows = point.pooling_parent, point.pooling_inverse
        assert torch.equal(point.grid_coord[rows].long(), parent.grid_coord.long() // stride)
        assert torch.equal(point.batch[rows], parent.batch)
        assert torch.equal(point.offset, point.batch.bincount().cumsum(0))
        assert_close(point.coord[0], parent.coord[rows == 0].mean(0))
        point = parent
    assert point.feat.shape == (600, 16)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"enable_rpe": True}, NotImplementedError, "enable_rpe is True"),
        ({"depth": 3}, TypeError, "no argument depth"),
        ({"order": "peano"}, ValueError, "order is 'peano'"),
        ({"stride": (2, 3)}, ValueError, "powers of two"),
        ({"dec_channels": (8,)}, ValueError, "dec_channels has 1 entries"),
        ({"enc_num_head": (3, 2, 2)}, ValueError, "3 heads"),
    ],
)
def test_bad_options_are_named(options, error, text):
    with pytest.raises(error, match=text):
        PointTransformerV3(**SMALL | {"pdnorm_bn": False, "pdnorm_affine": True} | options)


def test_wrapped_blocks_still_run():
    model = PointTransformerV3(**SMALL).eval()
    expected = model(scene()).feat
    kind = type(model.enc.enc0.block0)
    apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, kind))
    found = model(scene()).feat
    assert_close(found, expected)
    found.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_an_attribute_of_the_result_is_its_entry():
    data = scene() | {"offset": [30, 400, 600], "color": torch.full((600, 3), 200).byte()}
    out = PointTransformerV3(**SMALL, enc_mode=True)(data)
    assert (out.color == 200).all()
    out.feat = None
    assert out["feat"] is None


def test_unsorted_clouds_and_invalid_points_are_refused():
    model, points = PointTransformerV3(**SMALL), torch.rand(9, 3)
    data = {"feat": torch.ones(9, 6), "coord": points, "grid_size": 0.1}
    with pytest.raises(ValueError, match="batch is not sorted"):
        model(data | {"batch": torch.arange(9) % 2})
    points[7] = torch.nan
    with pytest.raises(ValueError, match="coord has a NaN"):
        model(data | {"offset": torch.tensor([9])})


def test_bad_inputs_are_named():
    model = PointTransformerV3(**SMALL)
    with pytest.raises(ValueError, match="the input has no 'offset' or 'batch'"):
        model({"feat": torch.zeros(3, 6)})
    with pytest.raises(ValueError, match="feat has 3 rows, and grid_coord 600"):
        model(scene() | {"feat": torch.zeros(3, 6)})
    with pytest.raises(ValueError, match=r"offset is \[30, 500\]; it must rise to 600"):
        model(scene() | {"offset": torch.tensor([30, 500])})


TINY = {
    "order": ("z", "hilbert"),
    "stride": (2,),
    **{"enc_depths": (1, 1), "enc_channels": (16, 32), "enc_num_head": (1, 2)},
    **{"dec_depths": (0,), "dec_channels": (16,), "dec_num_head": (1,)},
    **{"enc_patch_size": (32, 8), "dec_patch_size": (32,)},
}
WHOLE = {
    "v3m1": {},
    "sonata": {"sonata": True, "enc_mode": True, "enable_flash": False, "layer_scale": 0.5}
    | {"stride": (3,), "enc_depths": (0, 1)},
}
# Empty frames and clouds, clouds shorter than a patch, and frames that outgrow a GPU's room.
CLOUDS = (100, 20), (300, 5, 70), (0, 0), (1,), (0, 900, 0, 33), (50,), (40,)


def whole_case(variant):
    """The model and its frames, in which sites repeat. Sonata's have points in place of cells."""
    torch.manual_seed(0)
    frames = []
    for sizes in CLOUDS:
        cells = torch.randint(12, (sum(sizes), 3))
        place = {"coord": cells / 2 - 3, "grid_size": 0.5}
        frames.append(
            {"feat": torch.randn(sum(sizes), 6), "offset": torch.tensor(sizes).cumsum(0)}
            | (place if variant == "sonata" else {"grid_coord": cells})
        )
    return trained(with_noise(PointTransformerV3(**TINY | WHOLE[variant]))), frames


def converted(frame, convert):
    return {name: convert(x) if torch.is_tensor(x) else x for name, x in frame.items()}


def assert_same_points(result, expected, tolerance=1e-4):
    assert result.keys() == expected.keys()
    for name, value in expected.items():
        if name == "pooling_parent":
            assert_same_points(result[name], value, tolerance)
        elif torch.is_tensor(value):
            assert_close(torch.as_tensor(result[name]), value, atol=tolerance, rtol=tolerance)


@needs_dynamo[0]
@pytest.mark.parametrize("variant", WHOLE)
@torch.no_grad()
def test_one_file_serves_all_scenes(variant, device, tmp_path):
    model, frames = whole_case(variant)
    vicino.export(model, tmp_path / "model.vicino", frames[0])
    network = vicino.load(tmp_path / "model.vicino", device)
    for frame in frames:
        assert_same_points(network(converted(frame, np.asarray)), model(frame))
    with pytest.raises(ValueError, match=r"offsets\[2\].*must run from 0 to"):
        network(converted(frames[0], np.asarray) | {"offset": np.array([100, 119])})


@needs_dynamo[0]
@torch.no_grad()
def test_a_narrow_block_in_float16_is_four_operators(device, tmp_path, capsys):
    sizes = {"enc_depths": [1], "enc_channels": [32], "enc_num_head": [2], "enc_patch_size": [32]}
    model = with_noise(PointTransformerV3(order="z", stride=(), enc_mode=True, **sizes)).eval()
    frame = whole_case("v3m1")[1][0]
    expected, frame["feat"] = model(frame).feat, frame["feat"].half()
    vicino.export(model.half(), path := tmp_path / "model.vicino", frame)
    result = vicino.load(path, device)(converted(frame, np.asarray))["feat"]
    assert_close(torch.from_numpy(result).float(), expected, atol=2e-2, rtol=0)
    assert main(["inspect", str(path)]) == 0
    text = capsys.readouterr().out
    assert all(f"{name} (1)" in text for name in ("block_head", "attention", "block_tail"))
    assert not any(f"{name} (" in text for name in ("linear", "layer_norm", "residual_norm"))


@needs_dynamo[0]
@needs_dynamo[1]
@pytest.mark.parametrize("variant", WHOLE)
@torch.no_grad()
def test_optimize_takes_all_of_it_in_two_compilations(variant, where):  # noqa: F811
    model, frames = whole_case(variant)
    frames = [converted(frame, lambda x: x.to(where)) for frame in frames]
    fast = vicino.optimize(model.to(where), frames[0])
    for frame in frames:  # a GPU attends in 16 bits
        assert_same_points(fast(frame), model(frame), 1e-4 if where == "cpu" else 2e-2)
    assert_whole(fast, 2)
    assert "residual_norm" in str(fast)
    assert all(len(record.engines) == 1 for record in fast._vicino_backend.records)
