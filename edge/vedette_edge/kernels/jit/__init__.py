"""The decorators for all compiled functions."""

from collections.abc import Callable
from typing import cast

import numba

from vedette_edge.kernels.jit.cache import attach_cache


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile at the first call, with a cache and without the GIL. Arithmetic is not reordered."""
    return _compile_kernel(function, fastmath=False)


def summing_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` whose sums may be reassociated, so that they vectorise. NaN and inf propagate."""
    return _compile_kernel(function, fastmath={"reassoc", "contract"})


def lean_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` without reference counting. Neither it nor its callees may allocate an array.

    On a short signal, reference counting is most of the cost of a call or a slice. The function is
    inlined into kernels that call it.
    """
    return _compile_kernel(function, fastmath=False, _nrt=False, forceinline=True)


def _compile_kernel[**P, R](function: Callable[P, R], **options: object) -> Callable[P, R]:
    dispatcher = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    attach_cache(dispatcher)
    return cast(Callable[P, R], dispatcher)
