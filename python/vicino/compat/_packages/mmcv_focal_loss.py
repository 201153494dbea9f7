"""The sigmoid focal loss of `mmcv._ext`, which mmdetection's heads call on a GPU."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

__all__ = ["sigmoid_focal_loss_backward", "sigmoid_focal_loss_forward"]


def terms(logits: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, ...]:
    """+1 for each row's class and -1 for the others; the logit of being right; and the weight.

    A target past the last class is the background. `weight` may be empty.
    """
    is_class = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    signs = 2 * is_class.to(torch.promote_types(logits.dtype, torch.float32)) - 1
    weights = 0.5 + (alpha - 0.5) * signs
    return signs, signs * logits, weights * weight[target, None] if len(weight) else weights


@torch.no_grad()
def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    _, right, weights = terms(logits, target, weight, alpha)
    out.copy_(-weights * (-right).sigmoid() ** gamma * logsigmoid(right))


@torch.no_grad()
def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    signs, right, weights = terms(logits, target, weight, alpha)
    miss = (-right).sigmoid()
    out.copy_(signs * weights * miss**gamma * (gamma * right.sigmoid() * logsigmoid(right) - miss))
