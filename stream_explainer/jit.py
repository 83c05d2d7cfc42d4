"""Numba compilation: the options, decorators and calling conventions of this package's kernels."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    overload_method,
    register_jitable,
    register_model,
    type_callable,
)


def _is_cache_writable() -> bool:
    """Numba refuses to cache for a user who can write neither beside the package nor to a home."""
    try:
        njit(cache=True)(_is_cache_writable)
    except RuntimeError:
        return False
    return True


IS_CACHE_WRITABLE = _is_cache_writable()
# Without Numba's runtime a kernel cannot allocate, but it counts no references and compiles faster.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
ENTRY_POINT_OPTIONS = _OPTIONS | {"cache": IS_CACHE_WRITABLE, "nogil": True}
"""Options of `njit` for a kernel that Python calls."""


def register_kernel_function[F: Callable[..., Any]](function: F) -> F:
    """Let kernels call `function`. Called from Python, it stays plain Python."""
    return register_jitable(**_OPTIONS)(function)


class _Reference(types.Type):
    """The address of a named tuple."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"reference to {record}")


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.record).get_value_type().as_pointer())


@infer_getattr
class _ReferenceFields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return dict(zip(reference.record.fields, reference.record, strict=True)).get(name)


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, address: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, address, 0, reference.record.fields.index(name)))


def pass_by_reference[R](record: R) -> R:
    """In a kernel, return a pointer to the named tuple `record`, valid until the kernel returns.

    Numba passes a tuple as all the words of all its arrays, which is slow to compile and to call.
    """
    return record


@type_callable(pass_by_reference)
def _infer_reference_type(context: Any) -> Callable[[Any], _Reference]:
    return lambda record: _Reference(record)


@lower_builtin(pass_by_reference, types.BaseNamedTuple)
def _take_reference(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.alloca_once_value(builder, arguments[0])


def register_kernel_methods[C: type](*names: str) -> Callable[[C], C]:
    """Let kernels call the methods `names` of a named tuple held through `pass_by_reference`."""

    def register_methods(cls: C) -> C:
        for name in names:
            overload_method(_Reference, name, jit_options=_OPTIONS)(_build_overload(cls, name))
        return cls

    return register_methods


def _build_overload(cls: type, name: str) -> Callable[..., Any]:
    method = getattr(cls, name)
    return functools.wraps(method)(lambda self, *_: method if self.record.instance_class is cls else None)


def compile_entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile `function`, a kernel that Python calls and that calls into other modules of this package.

    Numba's cache is invalidated only by changes to the kernel's own file, so a digest of the modules that
    it imports from becomes part of the cache key.
    """
    digest = hashlib.sha256()
    for name in sorted(_find_dependencies(function.__module__, set())):
        digest.update(Path(inspect.getfile(sys.modules[name])).read_bytes())
    renamed = FunctionType(function.__code__, function.__globals__)
    renamed.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:8]}"
    return njit(**ENTRY_POINT_OPTIONS)(renamed)


def _find_dependencies(module_name: str, visited: set[str]) -> set[str]:
    """Add to `visited` this module and, transitively, the package's modules that define its globals."""
    if module_name.startswith(f"{__package__}.") and module_name not in visited:
        visited.add(module_name)
        for value in vars(sys.modules[module_name]).values():
            if isinstance(value, ModuleType):
                _find_dependencies(value.__name__, visited)
            elif isinstance(value, FunctionType | type):
                _find_dependencies(value.__module__, visited)
    return visited
