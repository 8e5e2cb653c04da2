"""How much memory a loaded model takes. Its file says little: lookup tables and Python objects come on top."""

import gc
import sys
from types import FunctionType, ModuleType

import numpy as np

_SHARED = (type, ModuleType, FunctionType)  # these lead to the whole program


def footprint(root: object) -> int:
    """The bytes of an object and of all that it refers to."""
    seen: set[int] = set()
    pending = [root]
    size = 0
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(item, _SHARED):
            seen.add(id(item))
            size += sys.getsizeof(item)  # with an array's data, unless the array is a view of its `base`
            pending += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return size
