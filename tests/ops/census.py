"""Finds the computing operators that a piece of PyTorch code reaches."""

from collections import Counter

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# They allocate, read one number or change only metadata.
NOT_COMPUTING = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_local_scalar_dense", "_unsafe_view"),
    *(
        "unsafe_split",
        "resize_",
        "set_",
        "is_same_size",
        "lift_fresh",
        "_reshape_alias",
        "sym_size",
        "_has_compatible_shallow_copy_type",
    ),
    *("as_strided_", "squeeze_", "unsqueeze_", "t_", "transpose_", "detach_"),
}


class Census(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.computing = Counter()
        self.devices = set()
        self.calls = []  # Each one's name and arguments.

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.name().removeprefix("aten::")
        if function.namespace == "aten" and not function.is_view and name.partition(".")[0] not in NOT_COMPUTING:
            self.computing[name] += 1
            self.calls.append((name, args, kwargs or {}))
        result = function(*args, **(kwargs or {}))
        if name in self.computing:
            self.devices |= {x.device for x in tree_leaves((args, kwargs, result)) if isinstance(x, Tensor)}
        return result
