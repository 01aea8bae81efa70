"""Lowers PyTorch models with unmodified ExecuTorch, and checks the streams inside each .pte.

`make test-executorch` runs it in an environment that holds the drop-in instead of Vela.
"""

import contextlib
import io
import struct
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
import tosa_reference_model as reference
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from carina.formats.payload import read_payload
from carina.formats.tosa import read_tosa
from carina.importers.tosa import import_tosa
from carina.program.commands import FAST_SCRATCH, SCRATCH
from carina.runtime.samples import sample_inputs
from carina.simulator.execute import Executable
from carina.targets.family import npu_for

FAST_MEMORY_BYTES = 384 * 1024


def cnn():
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 24, 3, stride=2), nn.ReLU6()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24 * 7 * 7, 10)), [(1, 3, 32, 32)]


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(16, 32, batch_first=True), nn.Linear(32, 8)

    def forward(self, x, hidden, cell):
        y, (hidden, cell) = self.lstm(x, (hidden, cell))
        return self.head(y[:, -1]), hidden, cell


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x):
        q, k, v = (part.reshape(1, 16, 2, 16).transpose(1, 2) for part in self.project(self.norm(x)).chunk(3, -1))
        mixed = torch.softmax(q @ k.transpose(2, 3) * 0.25, -1) @ v
        return x + self.out(mixed.transpose(1, 2).reshape(1, 16, 32))


CASES = {
    "cnn on ethos-u55-128": cnn,
    "cnn on ethos-u65-256": cnn,
    "lstm on ethos-u55-128": lambda: (Lstm(), [(1, 4, 16), (1, 1, 32), (1, 1, 32)]),
    "attention on ethos-u85-256": lambda: (Attention(), [(1, 16, 32)]),
}


def lower(model, shapes, target, folder):
    """The bytes of the .pte. ExecuTorch leaves the TOSA graph of its one partition in `folder`."""
    spec = EthosUCompileSpec(target).dump_intermediate_artifacts_to(folder)
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    inputs = tuple(torch.randn(shape) for shape in shapes)
    prepared = prepare_pt2e(torch.export.export(model.eval(), inputs).module(check_guards=False), quantizer)
    for _ in range(8):
        prepared(*(torch.randn(shape) for shape in shapes))
    program = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(prepared), inputs),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return program.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False)).buffer


def blocks_of(pte):
    """The named blocks that ExecuTorch's runtime reads."""
    assert pte.count(b"vela_bin_stream") == 1, "the model was split"
    blocks, position = {}, pte.index(b"vela_bin_stream")
    while "vela_end_stream" not in blocks:
        name, size = struct.unpack_from("<16sI", pte, position)
        blocks[name.rstrip(b"\0").decode()] = pte[position + 32 : position + 32 + size]
        position += 32 + size + -size % 16
    return blocks


def run_blocks(blocks, inputs):
    """As the runtime does it: a fresh scratch, with inputs and outputs found by position and offset."""
    payload = read_payload(blocks["cmd_data"])
    npu = npu_for(payload.accelerator)
    scratch = np.full(*struct.unpack("<I", blocks["scratch_size"]), 0xA5, np.uint8)

    def places(key):
        rows = np.frombuffer(blocks[key], np.int32)[1:].reshape(-1, 9)
        return [scratch[row[7] : row[7] + row[:7].prod()] for row in rows]

    for place, values in zip(places("inputs"), inputs, strict=True):
        place[:] = values.ravel().view(np.uint8)
    regions = {SCRATCH: scratch, FAST_SCRATCH: np.zeros(FAST_MEMORY_BYTES, np.uint8)}
    Executable(npu.decode(payload.words), npu, blocks["weight_data"]).run(regions)
    return [place.tobytes() for place in places("outputs")]


def check(case):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as log:
        blocks = blocks_of(lower(*CASES[case](), case.split()[-1], folder))
        graph = Path(folder, "out.tosa").read_bytes()
    assert "verified in the simulator" in log.getvalue(), "Carina did not compile it"
    distinct = set()
    for inputs in sample_inputs(import_tosa(graph).inputs).values():
        expected, status = reference.run(graph, inputs)
        assert status == reference.GraphStatus.TOSA_VALID
        assert run_blocks(blocks, inputs) == [output.tobytes() for output in expected], "the outputs differ"
        distinct.update(*(output.ravel().tolist() for output in expected))
    assert len(distinct) > 8, "the outputs are too uniform to prove anything"
    print(f"{case}: {len(read_tosa(graph).operators)} TOSA operators, equal to the reference model on 4 inputs")


if __name__ == "__main__":
    print(f"ExecuTorch {metadata.version('executorch')}")
    for name in sys.argv[1:] or CASES:
        check(name)
