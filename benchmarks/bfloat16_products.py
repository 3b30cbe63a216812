"""A plugin for CPUs without bfloat16, whose own kernels for it take ten times as long as those for float32.

It computes a product as hardware with bfloat16 does: inputs in bfloat16, sums in float32, the result rounded once.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

_NAMES = ("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")
_PRODUCTS = {getattr(torch.ops.aten, name).default for name in _NAMES}


class Products(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _PRODUCTS or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs or {})
        result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


Products().__enter__()
