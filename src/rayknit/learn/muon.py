"""The Muon optimiser (Jordan et al. 2024), which steps along the orthogonalised momentum.

PyTorch's own takes one matrix at a time, and always in bfloat16, which many CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

MIN_SIDE = 16
_CPU_HAS_BFLOAT16 = get_host_cpu_features().get("avx512bf16", False)
_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Push the singular values of matrices (n, rows, columns) to within about 0.3 of 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    fast = matrices.is_cuda or _CPU_HAS_BFLOAT16
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if fast else x
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum and decoupled weight decay, for matrices."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for matrix in matrices:
            by_shape.setdefault(matrix.shape, []).append(matrix)
        groups = [{"params": members} for members in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if not (matrices := [matrix for matrix in group["params"] if matrix.grad is not None]):
                continue
            for matrix in matrices:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            gradients = [matrix.grad for matrix in matrices]
            momenta = [self.state[matrix]["momentum"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            directions = torch.stack(gradients).lerp_(torch.stack(momenta), _MOMENTUM)
            rows, columns = matrices[0].shape
            size = group["lr"] * max(1, rows / columns) ** 0.5
            steps = orthogonalised(directions).to(directions.dtype).contiguous().unbind()
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, steps, alpha=-size)
