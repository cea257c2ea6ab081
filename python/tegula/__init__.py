"""Safe GPU tile kernels, on the arrays of PyTorch, CuPy, JAX and NumPy.

Each kernel takes its outputs first, returns None, and runs on the current stream of its arrays' library.
"""

import atexit as _atexit
import os as _os
import sys as _sys

from tegula._native import *  # noqa: F403
from tegula._native import __version__ as __version__
from tegula._native import _forget_gpus, _set_package_folders, _stop
from tegula._types import Array as Array
from tegula._types import Error as Error
from tegula._types import InternalError as InternalError

# Code is loaded from these, so the current folder is left out.
_set_package_folders([_os.fsencode(_path) for _path in _sys.path if str(_path).endswith("-packages")])
_atexit.register(_stop)
_os.register_at_fork(after_in_child=_forget_gpus)
