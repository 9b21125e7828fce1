"""The Muon optimiser in single precision. Torch's own works in bfloat16, which most CPUs run six times slower."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_A, _B, _C = 3.4445, -4.775, 2.0315  # Jordan's coefficients for five Newton-Schulz steps


class Muon(torch.optim.Optimizer):
    """Nesterov momentum for matrices, with each step's singular values brought near 1."""

    def __init__(self, matrices: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            momentum = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
            momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
            tall = matrix.shape[0] / matrix.shape[1]
            update = matrix.grad.lerp(momentum, _MOMENTUM)
            update = _orthogonal(update.T).T if tall > 1 else _orthogonal(update)
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                update, alpha=group["lr"] * math.sqrt(max(1, tall))
            )


def _orthogonal(wide: Tensor) -> Tensor:
    wide = wide / (torch.linalg.norm(wide) + 1e-7)
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=_B, alpha=_C), wide, beta=_A)
    return wide
