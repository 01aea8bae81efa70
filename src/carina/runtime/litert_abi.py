"""The parts of LiteRT's C structures that a delegate uses, as `tflite/core/c/common.h` lays them out."""

import ctypes
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Final

OK: Final = 0
ERROR: Final = 1
ALLOW_DYNAMIC_TENSORS: Final = 1
DELEGATE_CODE: Final = 51
TYPE_CODES: Final = {"FLOAT32": 1, "INT32": 2, "UINT8": 3, "INT64": 4, "BOOL": 6, "INT16": 7, "INT8": 9}

IntArray: Final = POINTER(c_int)  # A count, and then that many integers.
Callback: Final = CFUNCTYPE(c_int, c_void_p, c_void_p)  # Takes a context, and a node or a delegate.
Init: Final = CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t)


class Tensor(Structure):
    _fields_ = (
        ("type", c_int),
        ("data", c_void_p),
        ("dims", IntArray),
        ("scale", c_float),
        ("zero_point", c_int),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int),
        ("data_is_stale", c_bool),
        ("is_variable", c_bool),
        ("quantization", c_void_p * 2),
        ("sparsity", c_void_p),
        ("dims_signature", IntArray),
    )


class Node(Structure):
    _fields_ = (
        ("inputs", IntArray),
        ("outputs", IntArray),
        ("intermediates", IntArray),
        ("temporaries", IntArray),
        ("user_data", c_void_p),
        ("builtin_data", c_void_p),
        ("custom_options", c_void_p),
        ("custom_options_bytes", c_int),
        ("delegate", c_void_p),
        ("has_side_effect", c_bool),
    )


class Registration(Structure):
    """It is passed by value, so the spare zeros give any field that LiteRT adds its default."""

    _fields_ = (
        ("init", Init),
        ("free", c_void_p),
        ("prepare", Callback),
        ("invoke", Callback),
        ("profiling_string", c_void_p),
        ("builtin_code", c_int),
        ("custom_name", c_char_p),
        ("version", c_int),
        ("spare", c_void_p * 16),
    )


class Delegate(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("prepare", Callback),
        ("buffer_handlers", c_void_p * 3),
        ("flags", c_int64),
        ("spare", c_void_p * 16),
    )


class DelegateParams(Structure):
    _fields_ = (("delegate", c_void_p), ("nodes", IntArray), ("inputs", IntArray), ("outputs", IntArray))


class Context(Structure):
    _fields_ = (
        ("tensors_size", c_size_t),
        ("get_execution_plan", CFUNCTYPE(c_int, c_void_p, POINTER(IntArray))),
        ("tensors", c_void_p),
        ("implementation", c_void_p),
        ("resize_tensor", c_void_p),
        ("report_error", CFUNCTYPE(None, c_void_p, c_char_p)),
        ("add_tensors", c_void_p),
        ("get_node", CFUNCTYPE(c_int, c_void_p, c_int, POINTER(POINTER(Node)), POINTER(c_void_p))),
        ("replace_nodes", CFUNCTYPE(c_int, c_void_p, Registration, IntArray, c_void_p)),
    )


def integers(array: Any) -> tuple[int, ...]:
    return tuple(array[1 : 1 + array[0]])


def int_array(values: Sequence[int]) -> Any:
    return (c_int * (1 + len(values)))(len(values), *values)


def planned_nodes(context: Context) -> dict[int, Node]:
    """By number, in the order in which they run."""
    address, plan, nodes = ctypes.addressof(context), IntArray(), {}
    node, registration = POINTER(Node)(), c_void_p()
    for number in () if context.get_execution_plan(address, plan) else integers(plan):
        if context.get_node(address, number, node, registration) == OK:
            nodes[number] = Node.from_address(ctypes.addressof(node.contents))
    return nodes


def tensor_at(context: Context, number: int) -> Tensor:
    return Tensor.from_address(context.tensors + number * ctypes.sizeof(Tensor))
