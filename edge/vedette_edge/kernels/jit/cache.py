"""A cache of machine code that survives a power cut.

numba's files are neither synced nor checksummed, and are invalidated only by the kernel's own
source file. This module keeps numba's choice of directory and its serialisation, and replaces the
files: one per signature, which starts with a SHA-256 of its content and of all its dependencies.

It uses numba's internals, so pyproject.toml caps numba's version.
"""

import contextlib
import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

from vedette_hw.util.files import write_atomically

DIGEST_BYTES = hashlib.sha256().digest_size
CONSTANT_TYPES = (int, float, complex, str, bytes, np.generic, np.ndarray)

log = logging.getLogger(__name__)

_source_digests: dict[str, bytes] = {}


def attach_cache(dispatcher: Any) -> None:
    """Attach the cache, unless no directory is writable or numba's internals have changed."""
    if not numba.extending.is_jitted(dispatcher):  # NUMBA_DISABLE_JIT
        return
    function = dispatcher.py_func
    try:
        from numba.core.caching import FunctionCache

        cache = FunctionCache(function)
        if not hasattr(cache, "_cache_file"):  # numba would write its unchecked files
            raise AttributeError("numba's FunctionCache has no _cache_file")
        cache._cache_file = CheckedFiles(Path(cache.cache_path), function)
        # Hash the sources now: an upgrade may replace them before the first call.
        list(_iter_dependencies(function, set()))
        dispatcher._cache = _CacheAdapter(cache)
    except (AttributeError, ImportError, OSError, RuntimeError, TypeError) as error:
        log.debug("%s is compiled without a cache: %r", function.__name__, error)


class _CacheAdapter:
    """Wraps numba's cache: a load does not import the compiler, and a save may fail.

    Importing the compiler would add about 0.5 s and 30 MB to every start, on x86.
    """

    def __init__(self, cache: Any) -> None:
        from numba.core.runtime import rtsys

        self._cache = cache
        self._initialize_runtime, self._load_overload = rtsys.initialize, cache._load_overload

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._initialize_runtime(context)
        return self._load_overload(signature, context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # the disk is full or read-only
            self._cache.save_overload(signature, compiled)


class CheckedFiles:
    """Replaces numba's `IndexDataCacheFile`."""

    def __init__(self, directory: Path, function: FunctionType) -> None:
        from numba.core.serialize import dumps

        self._serialize = dumps
        self._directory = directory
        self._function = function
        self._name = f"{Path(function.__code__.co_filename).stem}.{function.__name__}"

    def load(self, key: tuple[Any, ...]) -> Any:
        try:
            stored = self._get_path(key).read_bytes()
        except OSError:
            return None
        digest, content = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        return pickle.loads(content) if digest == self._compute_digest(key, content) else None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        # Loading an environment imports its numba module. Only one with constants is ever used.
        *parts, environments = compiled
        content = self._serialize((*parts, tuple(item for item in environments if item.consts)))
        with write_atomically(self._get_path(key)) as temporary_path:  # under numba's compiler lock
            temporary_path.write_bytes(self._compute_digest(key, content) + content)

    def flush(self) -> None:
        for path in self._directory.glob(f"{self._name}.*.kernel"):
            path.unlink(missing_ok=True)

    def _get_path(self, key: tuple[Any, ...]) -> Path:
        # The name does not depend on the source, so that new code overwrites old code.
        signature, processor = key[:2]
        variant = f"{signature} {processor} {sys.implementation.cache_tag}"
        variant_id = _compute_sha256(variant.encode()).hex()[:16]
        return self._directory / f"{self._name}.{variant_id}.kernel"

    def _compute_digest(self, key: tuple[Any, ...], content: bytes) -> bytes:
        toolchain = f"{key} {numba.__version__} {llvmlite.__version__} {np.__version__}"
        dependencies = _iter_dependencies(self._function, set())
        return _compute_sha256(toolchain.encode(), _OPTIONS_DIGEST, *dependencies, content)


def _iter_dependencies(value: Any, seen: set[FunctionType]) -> Iterator[bytes]:
    """Yield the constants and source digests that numba compiles in, following every call."""
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, CONSTANT_TYPES):
        yield np.asarray(value).tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _iter_dependencies(item, seen)
    elif isinstance(value, FunctionType) and value not in seen and not _is_library(value):
        seen.add(value)
        yield _hash_source_file(value.__code__.co_filename)
        for referenced in _iter_referenced_globals(value.__code__, value.__globals__):
            yield from _iter_dependencies(referenced, seen)


def _iter_referenced_globals(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    values = [namespace[name] for name in code.co_names if name in namespace]
    for value in values:  # the list grows, to follow `module.name` references
        if isinstance(value, ModuleType):
            members = [vars(value)[name] for name in code.co_names if name in vars(value)]
            values += [member for member in members if all(member is not old for old in values)]
    yield from values
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            yield from _iter_referenced_globals(nested, namespace)


def _is_library(function: FunctionType) -> bool:
    """A library is identified by its version instead of its source."""
    return function.__module__.partition(".")[0] in ("numpy", "numba", "llvmlite")


def _hash_source_file(filename: str) -> bytes:
    if filename not in _source_digests:
        try:
            _source_digests[filename] = _compute_sha256(Path(filename).read_bytes())
        except OSError:  # defined interactively, so it must match no cached file
            _source_digests[filename] = uuid.uuid4().bytes
    return _source_digests[filename]


def _compute_sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


_OPTIONS_DIGEST = _hash_source_file(str(Path(__file__).with_name("__init__.py")))
