"""The search for nearest neighbours."""

import torch
from torch import Tensor

from rayknit.core.parallel import over_ranges
from rayknit.errors import InputError
from rayknit.nn import _gpu
from rayknit.nn._kernels.neighbours import nearest

_POINTS_PER_TASK = 8192
# A gigabyte, in single precision.
_DISTANCES_AT_ONCE = 2**28


def knn(points: Tensor, k: int) -> Tensor:
    """Find each point's `k` nearest others, by Euclidean distance in single precision.

    Parameters
    ----------
    points
        Shape ``(n_clouds, n_points, n_dims)``.

    Returns
    -------
    Tensor
        Indices into the same cloud, ``(n_clouds, n_points, k)``, nearest first. A point is
        never its own neighbour, also where several coincide.
    """
    if points.ndim != 3 or not points.shape[2]:
        shape = tuple(points.shape)
        raise InputError(f"Points need the shape (n_clouds, n_points, n_dims), not {shape}.")
    n_clouds, n_points, _ = points.shape
    if not 0 < k < n_points:
        raise InputError(f"{k} neighbours need at least {k + 1} points, and there are {n_points}.")
    points = points.detach().float().contiguous()
    if not (4 * points.square().sum()).isfinite():
        raise InputError("Cannot find the neighbours of points whose distances are not finite.")
    if not points.is_cpu:
        return _on_gpu(points, k)
    neighbours = torch.empty((n_clouds, n_points, k), dtype=torch.int64)
    clouds, found = points.numpy(), neighbours.numpy()
    clouds_per_task = -(-_POINTS_PER_TASK // n_points)
    over_ranges(lambda part: nearest(clouds[part], found[part]), n_clouds, clouds_per_task)
    return neighbours


def _on_gpu(points: Tensor, k: int) -> Tensor:
    if _gpu.runs_on(points.device):
        from rayknit.nn._gpu import neighbours

        n_points, n_dims = points.shape[1:]
        if k <= neighbours.MAX_NEIGHBOURS and n_dims <= neighbours.DIRECT_DIMS:
            return neighbours.nearest(points, k, n_dims)
        if k <= neighbours.MAX_NEIGHBOURS and n_points**2 <= _DISTANCES_AT_ONCE:
            parts = points.split(_DISTANCES_AT_ONCE // n_points**2)
            return torch.cat([neighbours.nearest(_distances(p, p), k, 0) for p in parts])
    return knn_by_products(points, k)


def _distances(others: Tensor, points: Tensor) -> Tensor:
    """Return squared distances ``(n_clouds, n_others, n_points)``, less each point's own norm."""
    return torch.baddbmm(others.square().sum(-1)[..., None], others, points.mT, alpha=-2)


def knn_by_products(points: Tensor, k: int) -> Tensor:
    """Do what `knn` does from the matrix of all distances, in blocks of a bounded size."""
    n_points, found = points.shape[1], []
    n_rows = max(_DISTANCES_AT_ONCE // n_points, 1)
    for clouds in points.split(max(n_rows // n_points, 1)):
        blocks = []
        for start in range(0, n_points, n_rows):
            distances = _distances(clouds, clouds[:, start : start + n_rows]).mT
            distances.diagonal(start, dim1=1, dim2=2).fill_(torch.inf)
            blocks.append(distances.topk(k, largest=False).indices)
        found.append(torch.cat(blocks, dim=1))
    return torch.cat(found)
