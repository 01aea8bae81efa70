"""Cython's pure-Python mode as the type checker should see it; Cython ships no stubs."""

import builtins
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeAlias, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")

char: TypeAlias = builtins.int
schar: TypeAlias = builtins.int
uchar: TypeAlias = builtins.int
short: TypeAlias = builtins.int
ushort: TypeAlias = builtins.int
int: TypeAlias = builtins.int
uint: TypeAlias = builtins.int
longlong: TypeAlias = builtins.int
ulonglong: TypeAlias = builtins.int
size_t: TypeAlias = builtins.int
Py_ssize_t: TypeAlias = builtins.int
bint: TypeAlias = builtins.bool
float: TypeAlias = builtins.float
double: TypeAlias = builtins.float
void: TypeAlias = None

class pointer(Generic[_T]):
    def __getitem__(self, index: builtins.int) -> _T: ...
    def __setitem__(self, index: builtins.int, value: _T) -> None: ...
    def __add__(self, count: builtins.int) -> pointer[_T]: ...
    def __sub__(self, count: builtins.int) -> pointer[_T]: ...

p_char: TypeAlias = pointer[builtins.int]
p_schar: TypeAlias = pointer[builtins.int]
p_uchar: TypeAlias = pointer[builtins.int]
p_short: TypeAlias = pointer[builtins.int]
p_ushort: TypeAlias = pointer[builtins.int]
p_int: TypeAlias = pointer[builtins.int]
p_uint: TypeAlias = pointer[builtins.int]
p_longlong: TypeAlias = pointer[builtins.int]
p_ulonglong: TypeAlias = pointer[builtins.int]
p_float: TypeAlias = pointer[builtins.float]
p_double: TypeAlias = pointer[builtins.float]

class _WithoutGil(AbstractContextManager[None, None]):
    def __call__(self, function: _F) -> _F: ...
    def __exit__(self, *details: object) -> None: ...

nogil: _WithoutGil
gil: AbstractContextManager[None, None]
compiled: builtins.bool
NULL: Any

def cclass(cls: _T) -> _T: ...
def final(cls: _T) -> _T: ...
def cfunc(function: _F) -> _F: ...
def ccall(function: _F) -> _F: ...
def inline(function: _F) -> _F: ...
def exceptval(value: object = ..., *, check: builtins.bool = ...) -> Callable[[_F], _F]: ...
def locals(**types: object) -> Callable[[_F], _F]: ...
def address(value: Any) -> Any: ...
def cast(type: object, value: object) -> Any: ...
def declare(type: object = ..., value: object = ..., **options: object) -> Any: ...
def typedef(type: object) -> Any: ...
def fused_type(*types: object) -> Any: ...
def struct(**members: object) -> Any: ...
def sizeof(type: object) -> builtins.int: ...
