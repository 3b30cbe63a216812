"""A CUDA device that is not there: its tensors compute on the CPU, under CUDA's rules for devices and for autocast.

That finds tensors on the wrong device or in the wrong format. It says nothing of CUDA's kernels, speed or memory.
It changes torch for the rest of the process, so `python -m tests.pretend_cuda FILES` runs the GPU tests in its own.
"""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import torch._dynamo  # Dispatch modes import it late, when it would see the pretended device.
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
TRANSFERS = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        shape = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        made = torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device="cuda:0", **shape)
        made.values = values
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})

    def tolist(self):
        return self.values.tolist()

    def untyped_storage(self):
        return self.values.untyped_storage()


def run(func, args, kwargs):
    tensors = [own for own in tree_leaves((args, kwargs)) if isinstance(own, torch.Tensor)]
    there = any(isinstance(own, OnDevice) for own in tensors)
    wanted = torch.device(kwargs["device"]).type if kwargs.get("device") else None
    if not there and wanted != "cuda":
        return func(*args, **kwargs)
    strays = [own for own in tensors if not isinstance(own, OnDevice) and own.dim()]
    if func.overloadpacket in INDEXING:  # Indices may wait on the host, but not the other way round.
        strays = [own for own in strays if not any(own is index for index in args[1])]
    if there and strays and func.overloadpacket not in TRANSFERS and not wanted:
        raise RuntimeError(f"{func} got tensors on cuda and on {strays[0].device}")
    plain, options = tree_map_only(OnDevice, lambda own: own.values, (args, kwargs))
    result = func(*plain, **options | ({"device": "cpu"} if wanted == "cuda" else {}))
    if wanted not in (None, "cuda") or (func.overloadpacket is aten.copy_ and not isinstance(args[0], OnDevice)):
        return result
    result = tree_map_only(torch.Tensor, OnDevice, result)
    return return_and_correct_aliasing(func, args, kwargs, result) if there else result


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        made.place = torch.device(device).type
        return made


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})


class Functions(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func == torch.Tensor.data.__set__ and isinstance(args[0], OnDevice):
            args[0].values = args[1].values
        result = func(*args, **kwargs or {})
        generator = (kwargs or {}).get("generator")
        if generator and getattr(generator, "place", "cpu") != result.device.type:
            raise RuntimeError(f"{func} got another device's generator for a tensor on {result.device}")
        return result


@torch.no_grad()
def backward(tensors, gradients=None, *_, **__):
    """In place of torch's engine, which asks the driver for its streams: the graph's nodes, from last to first."""
    waiting = {}

    def send(node, slot, gradient):
        if node is None or gradient is None:
            return
        expected = node._input_metadata[slot]
        gradient = gradient.sum_to_size(expected.shape).to(expected.dtype)
        if (leaf := getattr(node, "variable", None)) is not None:
            leaf.grad = (torch.zeros_like(leaf) if leaf.grad is None else leaf.grad).add_(gradient)
        else:
            slots = waiting.setdefault(node, [None] * len(node._input_metadata))
            slots[slot] = gradient if slots[slot] is None else slots[slot] + gradient

    tensors = tree_leaves(tensors)
    for tensor, gradient in zip(tensors, gradients or map(torch.ones_like, tensors), strict=True):
        send(tensor.grad_fn, tensor.output_nr, gradient)
    while waiting:
        node = max(waiting, key=lambda own: own._sequence_nr())
        for edge, gradient in zip(node.next_functions, tree_leaves(node(*waiting.pop(node))), strict=True):
            send(*edge, gradient)


@contextmanager
def pretended():
    answers = {
        "_lazy_init": None,
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_device_properties": SimpleNamespace(total_memory=24 * 2**30),
    }
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    with (
        patch.multiple(torch.cuda, **{name: lambda *_, own=own, **__: own for name, own in answers.items()}),
        patch.object(torch, "Generator", Generator),
        patch.object(torch.autograd, "backward", backward),
        sdpa_kernel(SDPBackend.MATH),
        Functions(),
        Operators(),
    ):
        yield


if __name__ == "__main__":
    with pretended():
        with pytest.raises(RuntimeError, match="on cuda and on cpu"):
            torch.ones(2, device="cuda") + torch.ones(2)
        sys.exit(pytest.main(["-m", "gpu", *sys.argv[1:]]))
