"""Numba decorators for the renderers' inner loops."""

from collections.abc import Callable
from typing import Any, cast

import numba

OPTIONS = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}


def jit_compile[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, numba.njit(**OPTIONS)(function))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """For helpers that allocate nothing: reference counting would cost more than their own work."""
    return cast(Function, numba.njit(**OPTIONS, forceinline=True, _nrt=False)(function))
