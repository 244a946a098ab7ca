"""Records a step of training on a GPU, where launching its kernels outlasts running them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class _Call(nn.Module):
    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.forward = network, function


class Replayed:
    """A `function` of tensors that runs `network`, and in training on a GPU is a CUDA graph.

    The tensors must keep their shapes, and the function must read nothing back from the device.
    Its results hold until the next call.
    """

    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        self._network, self._function = network, function
        self._recorded: Any = None

    def __call__(self, *tensors: Tensor) -> Any:
        if not (tensors[0].is_cuda and self._network.training):
            return self._function(*tensors)
        if self._recorded is None:
            # The runs that warm up must not count in batch norm's averages.
            buffers = {buffer: buffer.clone() for buffer in self._network.buffers()}
            call, examples = _Call(self._network, self._function), tuple(map(torch.clone, tensors))
            with torch.cuda.device_of(tensors[0]):
                self._recorded = torch.cuda.make_graphed_callables(
                    call, examples, allow_unused_input=True
                )
            for buffer, values in buffers.items():
                buffer.copy_(values)
        return self._recorded(*tensors)
