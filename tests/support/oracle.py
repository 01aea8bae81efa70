"""The right answers for a .tflite file.

They are TFLite Micro's. Where it cannot run the whole model, the model runs one operator at a time, and LiteRT's
reference kernels stand in for just those operators that TFLite Micro lacks.
"""

import faulthandler
import os
import warnings
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert
from tflite_micro.python.tflite_micro import runtime as micro

from carina.formats.tflite import read_model
from carina.formats.tflite_writer import write_model
from carina.runtime.excerpt import excerpt
from carina.runtime.samples import KINDS, sample

_VARIABLE_OPERATORS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
_micro_has = {}


class Oracle:
    """Keeps state between runs. With `inner`, `tensors` holds the main subgraph's tensors by number after a run."""

    def __init__(self, model, inner=False):
        self.data = bytes(model) if isinstance(model, bytes | bytearray) else Path(model).read_bytes()
        self.model = read_model(self.data)
        self.main = self.model.subgraphs[0]
        self.inputs = [self.main.tensors[number] for number in self.main.inputs]
        self.inner = inner
        self.reset()

    def reset(self):
        self.tensors, self.stand_ins = {}, set()  # The kinds of operator that ran on LiteRT.
        self._whole, self._runners, self._variables = None, {}, {}

    def samples(self, seed=0, kinds=KINDS):
        """Random, all-minimum, all-maximum and smooth inputs."""
        return [sample(self.inputs, kind, seed) for kind in kinds]

    def run(self, inputs):
        inputs = [np.asarray(x).reshape(tensor.shape) for x, tensor in zip(inputs, self.inputs, strict=True)]
        if self._whole is None:
            possible = not self.inner and not any(_lacks_shapes(self.main, op) for op in self.main.operators)
            self._whole = possible and micro_survives(self.data, inputs) and Micro(self.data)
        if self._whole:
            return self._whole.run(inputs)
        return self._walk(0, inputs)

    def _walk(self, index, inputs):
        subgraph = self.model.subgraphs[index]
        values = {number: tensor.data for number, tensor in enumerate(subgraph.tensors) if tensor.is_constant}
        values.update(zip(subgraph.inputs, inputs))
        for position, operator in enumerate(subgraph.operators):
            if operator.callees or operator.kind in _VARIABLE_OPERATORS:
                results = self._control(operator, [values[number] for number in operator.inputs])
            else:
                if (index, position) not in self._runners:
                    self._runners[index, position] = self._runner(subgraph, operator, values)
                runner, fed = self._runners[index, position]
                results = runner.run([values[number] for number in fed])
            values.update(zip(operator.outputs, results))
        if index == 0:
            self.tensors = values
        return [values[number] for number in subgraph.outputs]

    def _control(self, operator, inputs):
        options = operator.options
        if operator.kind == "WHILE":
            while self._walk(options.condSubgraphIndex, inputs)[0].item():
                inputs = self._walk(options.bodySubgraphIndex, inputs)
            return inputs
        if operator.kind == "IF":
            return self._walk(options.thenSubgraphIndex if inputs[0].item() else options.elseSubgraphIndex, inputs[1:])
        if operator.kind == "VAR_HANDLE":
            return [(options.container, options.sharedName)]
        if operator.kind == "READ_VARIABLE":
            return [self._variables[inputs[0]]]
        if operator.kind == "ASSIGN_VARIABLE":
            self._variables[inputs[0]] = inputs[1]
        elif options.initSubgraphIndex not in self._variables:
            self._variables[options.initSubgraphIndex] = self._walk(options.initSubgraphIndex, [])
        return []

    def _runner(self, subgraph, operator, values):
        alone, numbers = excerpt(subgraph.tensors, operator)
        data, fed = write_model(alone), [numbers[place] for place in alone.subgraphs[0].inputs]
        tensors = [subgraph.tensors[number] for number in operator.inputs + operator.outputs if number >= 0]
        forms = tuple((t.type, t.shape, t.is_constant, t.quantisation and len(t.quantisation.scales)) for t in tensors)
        key = (operator.kind, repr(operator.options and vars(operator.options)), forms)
        if _micro_has.get(key) or (
            not _lacks_shapes(subgraph, operator) and micro_survives(data, [values[n] for n in fed])
        ):
            _micro_has[key] = True
            return Micro(data), fed
        self.stand_ins.add(operator.kind)
        return LiteRT(data), fed


class Micro:
    def __init__(self, data):
        subgraphs = read_model(data).subgraphs
        tensors = [tensor for subgraph in subgraphs for tensor in subgraph.tensors]
        arena_bytes = (1 << 20) + sum(1024 + (0 if t.is_constant else 2 * t.size_bytes) for t in tensors)
        arena_bytes += 16 * max(t.size_bytes for t in tensors if not t.is_constant) + 2 * len(data)
        self.interpreter = micro.Interpreter.from_bytes(data, arena_size=min(arena_bytes, 2**31 - 1))
        self.shapes = [subgraphs[0].tensors[number].shape for number in subgraphs[0].outputs]

    def run(self, inputs):
        for position, x in enumerate(inputs):
            self.interpreter.set_input(np.array(x, order="C"), position)
        if self.interpreter.invoke():
            raise RuntimeError("TFLite Micro could not run the model")
        return [self.interpreter.get_output(position).copy() for position in range(len(self.shapes))]


class LiteRT:
    def __init__(self, data, resolver=litert.OpResolverType.BUILTIN_REF, **options):
        self.interpreter = litert.Interpreter(model_content=data, experimental_op_resolver_type=resolver, **options)
        self.interpreter.allocate_tensors()
        self.inputs = [detail["index"] for detail in self.interpreter.get_input_details()]
        self.outputs = [detail["index"] for detail in self.interpreter.get_output_details()]

    def run(self, inputs):
        for number, x in zip(self.inputs, inputs, strict=True):
            self.interpreter.set_tensor(number, x)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(number) for number in self.outputs]


def oracle_outputs(model, invocations):
    """The outputs of successive runs, each given a list of inputs."""
    oracle = Oracle(model)
    return [oracle.run(inputs) for inputs in invocations]


def assert_equal_outputs(found, expected, label=""):
    assert len(found) == len(expected), label
    for position, (ours, theirs) in enumerate(zip(found, expected)):
        np.testing.assert_array_equal(ours, theirs, err_msg=f"{label} output {position}", strict=True)


def _lacks_shapes(subgraph, operator):
    """TFLite Micro cannot resize a tensor, and would write past one that declares no shape."""
    return operator.kind == "TFLite_Detection_PostProcess" and not subgraph.tensors[operator.outputs[0]].shape


def micro_survives(data, inputs):
    """Tries TFLite Micro in a child process, as it meets some operators that it lacks with abort()."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            Micro(data).run(inputs)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0
