"""Operations that PyTorch does slowly on the CPU, each with a kernel for inference there.

The kernels know no network, and keep no copy of any weights. They treat all rows alike, so that an
event's result does not depend on its companions, not by a bit.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rayknit.core.jit import inlined, kernel
from rayknit.core.simd import LANES, load, store
from rayknit.errors import InputError
from rayknit.nn import PackedGraphs, pool
from rayknit.nn.products import ROWS, aligned, block_product

# Beyond this, the sigmoid is 0 or 1 in single precision.
_SATURATED = 18


def least_squares(equations: Tensor, graphs: PackedGraphs, prior: tuple[float, ...]) -> Tensor:
    """Solve the equations of each graph's nodes together, in double precision.

    Parameters
    ----------
    equations : (n_equations, n + 1, n_nodes)
        Weighted, with the right-hand side last.
    prior
        The precisions, all above 0, with which the n unknowns are pulled to zero.

    Returns
    -------
    Tensor, (n_graphs, n, n + 1)
        The covariance, and in the last column the solution.
    """
    n, sizes = len(prior), graphs.sizes
    fits = equations.shape[1:] == (n + 1, graphs.graph_of_node.size(0))
    if fits and equations.is_cpu and not equations.requires_grad:
        solved = equations.new_empty(sizes.size(0), n, n + 1)
        _solve(equations.numpy(), sizes.contiguous().numpy(), prior, solved.numpy())
        return solved
    rows = equations.permute(2, 0, 1).to(torch.float64, memory_format=torch.contiguous_format)
    normal = pool((rows.mT @ rows).flatten(1), graphs, "sum").view(-1, n + 1, n + 1)
    covariance = torch.linalg.inv_ex(normal[:, :n, :n] + normal.new_tensor(prior).diag()).inverse
    return torch.cat([covariance, covariance @ normal[:, :n, n:]], dim=2).to(equations.dtype)


@kernel
def _solve(equations: np.ndarray, sizes: np.ndarray, prior: Any, out: np.ndarray) -> None:
    n, first = len(prior), 0
    normal = np.empty((n, n + 1))
    for graph, size in enumerate(sizes):
        for i in range(n):
            for j in range(i, n + 1):
                total = prior[i] if i == j else 0.0
                for node in range(first, first + size):
                    for row in range(len(equations)):
                        total += np.float64(equations[row, i, node]) * equations[row, j, node]
                normal[i, j] = total
                if j < n:
                    normal[j, i] = total
        # Gauss and Jordan's inversion in place. A positive matrix needs no pivoting.
        for pivot in range(n):
            scale, normal[pivot, pivot] = 1 / normal[pivot, pivot], 1
            for j in range(n + 1):
                normal[pivot, j] *= scale
            for i in range(n):
                if i != pivot:
                    factor, normal[i, pivot] = normal[i, pivot], 0
                    for j in range(n + 1):
                        normal[i, j] -= factor * normal[pivot, j]
        for i in range(n):
            for j in range(n + 1):
                out[graph, i, j] = normal[i, j]
        first += size


def summed_products(left: Tensor, right: Tensor, group: Tensor, n_groups: int) -> Tensor:
    """Add up the outer products of rows, (n, a) and (n, b), by `group`: (n_groups, a, b)."""
    sums = left.new_zeros(n_groups, left.size(1), right.size(1))
    if left.is_cpu and not torch.is_grad_enabled() and right.size(1) % LANES == 0:
        rows = (tensor.contiguous().numpy() for tensor in (left, right, group))
        _add_products(*rows, sums.numpy())
        return sums
    return sums.index_add_(0, group, left[:, :, None] * right[:, None])


@kernel
def _add_products(left: np.ndarray, right: np.ndarray, group: np.ndarray, sums: np.ndarray) -> None:
    (n_left, n_right), n_groups = sums.shape[1:], len(sums)
    for row in range(min(len(left), len(right), len(group))):
        for column in range(0, n_right * (0 <= group[row] < n_groups), LANES):
            factor = load(right, row * n_right + column)
            for line in range(n_left):
                at = (group[row] * n_left + line) * n_right + column
                store(sums, at, load(sums, at) + factor * left[row, line])


class Dense(nn.Linear):
    """``nn.Linear``, which can add its result to something and pass that through SiLU."""

    def __init__(
        self, n_in: int, n_out: int, *, bias: bool = True, activated: bool = False
    ) -> None:
        super().__init__(n_in, n_out, bias)
        self.activated = activated

    def forward(self, input: Tensor, plus: Tensor | None = None) -> Tensor:
        weight, bias = self.weight, self.bias
        if torch.is_grad_enabled() or not input.is_cpu or weight.dtype != torch.float32:
            result = functional.linear(input, weight, bias)
            result = result if plus is None else result.add_(plus)
            return functional.silu(result) if self.activated else result
        rows, weights = input.contiguous().numpy(), weight.numpy()
        shape = len(rows), len(weights)
        biases = np.zeros(shape[1], np.float32) if bias is None else bias.numpy()
        added = rows[:0] if plus is None else plus.contiguous().numpy()
        if rows.shape[1:] != weights.shape[1:] or (plus is not None and added.shape != shape):
            raise InputError(f"The rows do not have the sizes that {self} needs.")
        return torch.from_numpy(_dense(rows, weights, biases, added, self.activated))


@inlined
def _silu(x: Any) -> Any:
    # exp(-x) is the 32nd power of a short series, which needs only products and sums.
    y = min(max(x, -_SATURATED), _SATURATED) * (-1 / 32)
    e = (((y * (1 / 5040) + 1 / 720) * y + 1 / 120) * y + 1 / 24) * y + 1 / 6
    e = ((e * y + 1 / 2) * y + 1) * y
    # Squaring exp - 1 instead of exp keeps the precision near zero.
    for _ in range(5):
        e = e * (e + 2)
    return x / (e + 2)


@kernel
def _padded(values: np.ndarray, n_rows: int, width: int) -> np.ndarray:
    if values.shape == (n_rows, width):
        return values
    padded = np.zeros((n_rows, width), np.float32)
    for row, column in np.ndindex(values.shape):
        padded[row, column] = values[row, column]
    return padded


@kernel
def _dense(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, plus: np.ndarray, activated: bool
) -> np.ndarray:
    (n, n_in), n_out = x.shape, len(weight)
    n_rows, width = max(n, ROWS), n_out + -n_out % LANES
    # A panel has the bias, and then the weights, of `LANES` columns of the result.
    panels = aligned(width // LANES * (n_in + 1), LANES)
    for column in range(n_out):
        top, lane = column // LANES * (n_in + 1), column % LANES
        panels[top, lane] = bias[column]
        for inner in range(n_in):
            panels[top + 1 + inner, lane] = weight[column, inner]
    x, out = _padded(x, n_rows, n_in), aligned(n_rows, width)
    added = _padded(plus, n_rows, width) if len(plus) else out
    for start in range(0, n_rows, ROWS):
        # The last block overlaps the one before it.
        row = min(start, n_rows - ROWS)
        for column in range(0, width, LANES):
            top, in_x = column * (n_in + 1), (row * n_in, n_in, 1)
            sums = block_product(load(panels, top), x, in_x, panels, (top + LANES, LANES), n_in)
            for below in range(ROWS):
                at = (row + below) * width + column
                value = sums[below] + load(added, at) if len(plus) else sums[below]
                store(out, at, _silu(value) if activated else value)
    return out[:n, :n_out]
