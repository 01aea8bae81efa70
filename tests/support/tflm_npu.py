"""Runs a compiled file in the real TFLite Micro interpreter, with our simulator as its `ethos-u` operator.

The wheel has no way to add an operator from Python, so one is written straight into its resolver. The layouts are
those of the pinned wheel on 64-bit Linux, and a mistake is a segmentation fault, so each run has a process of its own.
"""

import ctypes
import faulthandler
import os
import pickle
import platform
import subprocess
import sys
import tempfile
import traceback
from functools import cache

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import _runtime
from tflite_micro.python.tflite_micro import runtime as micro

from carina.formats.payload import read_payload
from carina.formats.tflite import read_model
from carina.program.commands import FAST_SCRATCH, SCRATCH
from carina.simulator.execute import Executable
from carina.targets.family import npu_for

needs_tflm = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the resolver's layout is known for x86-64 Linux"
)

_ENTRIES, _ENTRY_BYTES, _COUNT, _BUILT_IN = 8, 56, 11208, 118
_CUSTOM = 32
_NAME = ctypes.create_string_buffer(b"ethos-u")
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_Registerer = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
_TRAMPOLINE = "_Bool (*carina_registerer)(void *); _Bool carina_register(void *r) { return carina_registerer(r); }"


class TflmFailed(Exception):
    pass


def run_in_tflm(data, runs, arena_bytes=None):
    """The outputs for each list of inputs in turn. State is kept from one to the next."""
    subgraphs = read_model(data).subgraphs
    if arena_bytes is None:
        arena_bytes = (1 << 20) + sum(1024 + 2 * tensor.size_bytes for each in subgraphs for tensor in each.tensors)

    def work():
        interpreter = _load(data, arena_bytes)
        results = []
        for inputs in runs:
            for position, values in enumerate(inputs):
                interpreter.set_input(np.array(values, order="C"), position)
            if interpreter.invoke():
                raise RuntimeError("invoke failed")
            results.append([interpreter.get_output(index).copy() for index in range(len(subgraphs[0].outputs))])
        return results

    return _in_child(work)


def loads(data, arena_bytes):
    try:
        return _in_child(lambda: bool(_load(data, arena_bytes)))
    except TflmFailed:
        return False


def least_arena(data, most_bytes):
    """The smallest arena that the model loads in, to 16 bytes; None if `most_bytes` is too small."""
    if not loads(data, most_bytes):
        return None
    low, high = 0, -(-most_bytes // 16)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if loads(data, 16 * middle) else (middle, high)
    return 16 * high


def _in_child(work):
    _trampoline()
    with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            try:
                faulthandler.disable()
                os.dup2(log.fileno(), 2)
                pickle.dump(work(), result)
                result.flush()
                os._exit(0)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
            finally:
                os._exit(1)
        _, status = os.waitpid(child, 0)
        result.seek(0)
        log.seek(0)
        if status:
            raise TflmFailed(f"status {status}: {log.read().decode(errors='replace')}")
        return pickle.load(result)


@cache
def _trampoline():
    """The wheel looks a registerer up by its C symbol."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/register.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=_TRAMPOLINE.encode(), check=True)
        return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def _pointer(address):
    return ctypes.c_void_p.from_address(address)


def _integers(address):
    """A TfLiteIntArray."""
    return list((ctypes.c_int * ctypes.c_int.from_address(address).value).from_address(address + 4))


def _load(data, arena_bytes):
    wheel = ctypes.CDLL(_runtime.__file__)
    get_tensor = wheel._ZN6tflite5micro25MicroContextGetEvalTensorEPKNS0_13TfLiteContextEi
    get_tensor.argtypes, get_tensor.restype = [ctypes.c_void_p, ctypes.c_int], ctypes.c_void_p
    request = wheel._ZN6tflite5micro39MicroContextRequestScratchBufferInArenaEPNS0_13TfLiteContextEmPi
    request.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    get_buffer = wheel._ZN6tflite5micro28MicroContextGetScratchBufferEPNS0_13TfLiteContextEi
    get_buffer.argtypes, get_buffer.restype = [ctypes.c_void_p, ctypes.c_int], ctypes.c_void_p
    executables, temporaries = {}, {}

    def tensors_of(node):
        return _integers(_pointer(node).value) + _integers(_pointer(node + 8).value)

    def prepare(context, node):
        assert ctypes.string_at(_pointer(node + 40).value, 3) == b"\x01\x04\x01"
        temporaries[node] = [(ctypes.c_int(), 8 * len(tensors_of(node))) for _ in range(2)]
        return max(request(context, size, ctypes.byref(handle)) for handle, size in temporaries[node])

    def invoke(context, node):
        for handle, size in temporaries[node]:  # The real kernel fills them with addresses and sizes.
            ctypes.memset(get_buffer(context, handle), 0x5A, size)
        regions = []
        for index, number in enumerate(tensors_of(node)[:9]):
            tensor = get_tensor(context, number)
            address = _pointer(tensor).value or 0
            assert address % 16 == 0, f"the driver refuses the address of the operator's tensor {index}"
            size = int(np.prod(_integers(_pointer(tensor + 8).value)))
            regions.append(np.frombuffer((ctypes.c_uint8 * size).from_address(address) if size else b"", np.uint8))
        if node not in executables:
            payload = read_payload(regions[0].tobytes())
            npu = npu_for(payload.accelerator)
            executables[node] = Executable(npu.decode(payload.words), npu, regions[1].tobytes())
        executables[node].run({SCRATCH: regions[2], FAST_SCRATCH: regions[3]})
        return 0

    def guarded(function):
        def kernel(context, node):
            try:
                return function(context, node)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
                return 1

        return _Kernel(kernel)

    kernels = guarded(prepare), guarded(invoke)

    @_Registerer
    def register(resolver):
        count = ctypes.c_uint32.from_address(resolver + _COUNT)
        if count.value != _BUILT_IN:
            return False
        entry = resolver + _ENTRIES + _ENTRY_BYTES * count.value
        ctypes.memset(entry, 0, _ENTRY_BYTES)
        _pointer(entry + 16).value, _pointer(entry + 24).value = (
            ctypes.cast(k, ctypes.c_void_p).value for k in kernels
        )
        ctypes.c_int32.from_address(entry + 40).value = _CUSTOM
        _pointer(entry + 48).value = ctypes.addressof(_NAME)
        count.value += 1
        return True

    ctypes.c_void_p.in_dll(_trampoline(), "carina_registerer").value = ctypes.cast(register, ctypes.c_void_p).value
    interpreter = micro.Interpreter.from_bytes(bytes(data), ["carina_register"], arena_bytes)
    interpreter.kernels = kernels  # They must live as long as it does.
    return interpreter
