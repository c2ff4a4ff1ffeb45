"""A stand-in for a GPU, which proves logic and never speed. `install` changes torch for good, so use a subprocess.

Its tensors wrap host tensors and refuse to mix with them. A graph records ATen calls, refuses any that would wait for
the device, and replays them on the same memory. So a Python value that was frozen at capture, or a tensor that was
rebound after it, gives a wrong result just as it does on a GPU.
"""

import contextlib
import threading
import weakref
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tutelage.trainer.devices import device

NAME = "simulated"
aten = torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
_thread = threading.local()
_graphs = weakref.WeakSet()
replays = []


class DeviceFault(RuntimeError):
    pass


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        tensor.held = held
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _call(func, args, dict(kwargs or {}))


def _call(func, args, kwargs):
    if kwargs.get("device") == torch.device("meta"):
        return func(*tree_map(_held, args), **kwargs)
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_host = [one for one in tensors if not isinstance(one, OnDevice) and one.ndim and not one._is_zerotensor()]
    to_host = "device" in kwargs and kwargs["device"] is not None and torch.device(kwargs["device"]).type == "cpu"
    if on_host and func.overloadpacket is not aten.copy_:
        raise DeviceFault(f"{func} mixes a host tensor with the device's")
    graph = getattr(_thread, "capturing", None)
    if graph and (on_host or to_host or func.overloadpacket in WAITING):
        raise DeviceFault(f"{func} waits for the device during a capture")
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    owners = {id(one.held): one for one in tensors if isinstance(one, OnDevice)}
    plain_args, plain_kwargs = tree_map(_held, (args, kwargs))
    if graph:
        graph.keep_what_changes(func, plain_args, plain_kwargs)
    result = func(*plain_args, **plain_kwargs)
    if graph and not func.is_view:
        graph.calls.append((func, plain_args, plain_kwargs, result))
    if to_host or (func.overloadpacket is aten.copy_ and not isinstance(args[0], OnDevice)):
        return result

    def wrapped(out):
        if not isinstance(out, torch.Tensor):
            return out
        return owners[id(out)] if id(out) in owners and not func.is_view else OnDevice(out)

    return tree_map(wrapped, result)


def _held(leaf):
    if isinstance(leaf, OnDevice):
        return leaf.held
    # A host scalar is passed to a kernel by value.
    return leaf.clone() if isinstance(leaf, torch.Tensor) and not leaf.ndim else leaf


class Graph:
    def __init__(self):
        self.calls = []
        self._changed = []
        self._stream = threading.get_ident()
        self._has_workspace = True
        _graphs.add(self)

    def capture_begin(self, capture_error_mode):
        _thread.capturing = self

    def keep_what_changes(self, func, args, kwargs):
        given = dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self._changed += [(one, one.clone()) for one in tree_leaves(given[argument.name]) if one is not None]

    def capture_end(self):
        """A capture runs nothing."""
        _thread.capturing = None
        with torch.no_grad():
            for tensor, before in reversed(self._changed):
                tensor.copy_(before)
        self._changed = []

    @torch.no_grad()
    def replay(self):
        if not self._has_workspace:
            raise DeviceFault("another graph of this stream was freed, and cuBLAS's workspace with it")
        replays.append(len(self.calls))
        for func, args, kwargs, result in self.calls:
            for kept, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(kept, torch.Tensor) and kept is not new:
                    kept.copy_(new)

    def reset(self):
        if any(other._changed for other in _graphs):
            raise DeviceFault("a graph was freed during a capture")
        for other in _graphs:
            other._has_workspace &= other._stream != self._stream
        self.calls = []


def graphs_not_freed():
    return sum(bool(graph.calls) for graph in _graphs)


def install():
    _setup_privateuseone_for_python_backend(NAME)
    _thread.library = library = torch.library.Library("aten", "IMPL")
    for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.default, aten.arange.start_step):

        def make(*args, factory=factory, **kwargs):
            return OnDevice(factory(*args, **kwargs | {"device": "cpu"}))

        library.impl(factory, make, "PrivateUse1")
    library.impl(
        "_efficientzerotensor", lambda size, dtype=None, **_: OnDevice(torch.zeros(size, dtype=dtype)), "PrivateUse1"
    )
    device.GPU = NAME
    torch.Tensor.pin_memory = torch.Tensor.clone
    stand_ins = {
        "device_count": lambda: 1,
        "get_device_capability": lambda device: (9, 0),
        "get_device_properties": lambda device: SimpleNamespace(total_memory=80 * 10**9),
        "Stream": lambda device: SimpleNamespace(synchronize=lambda: None),
        "stream": lambda stream: contextlib.nullcontext(),
        "CUDAGraph": Graph,
        "empty_cache": lambda: None,
    }
    for name, stand_in in stand_ins.items():
        setattr(torch.cuda, name, stand_in)
