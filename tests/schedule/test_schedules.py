"""Each way in which the scheduler saves memory or cycles, on the smallest network that shows it."""

import os
import subprocess
import sys

import carina
from carina.kernels.ir import HostCall
from carina.program.commands import CONSTANTS, TABLES, Job, Transfer
from carina.program.ir import Segment
from tests.support.image_networks import image_network
from tests.support.tflite_builder import Net

U55 = "ethos-u55-128"


def program_of(compiled):
    return compiled.compilation.subgraphs[0].program


def commands_of(compiled, kind):
    segments = (step for step in program_of(compiled).steps if isinstance(step, Segment))
    return [command for segment in segments for command in segment.commands if isinstance(command, kind)]


def least_bytes(model, **options):
    return carina.compile(model, U55, optimise="Size", **options).report.sram_bytes


def test_a_chain_of_layers_stays_in_the_space_of_one_tensor():
    net = Net()
    x = net.input((1, 64, 32, 16))
    for _ in range(12):
        x = net.conv(x, 16, 3)
    model, tensor, row = net.build(x), 64 * 32 * 16, 32 * 16
    assert least_bytes(model) <= tensor + 3 * row
    assert least_bytes(model, input_reuse=False) >= 2 * tensor


def test_a_cascade_runs_through_a_residual_block():
    net = Net()
    x = net.input((1, 64, 32, 16))
    wide = net.depthwise(net.conv(x, 96, 1), 3)
    model = net.build(net.binary("ADD", x, net.conv(wide, 16, 1)))
    assert least_bytes(model) <= 64 * 32 * 16 + 5 * 32 * 96
    assert least_bytes(model, cascading=False) >= 64 * 32 * 96 * 2


def test_a_single_row_is_consumed_along_its_columns():
    net = Net()
    x = net.input((1, 1, 2003, 16))
    assert least_bytes(net.build(net.conv(x, 16, (1, 5)))) < 1.1 * 2003 * 16


def test_an_elementwise_operation_replaces_its_input():
    net = Net()
    compiled = carina.compile(net.build(net.unary("TANH", net.input((1, 20, 20, 8)))), U55)
    assert compiled.report.sram_bytes == 3200
    assert len(commands_of(compiled, Job)) == 1


def test_conversions_on_the_cpu_share_memory_with_their_floats():
    net = Net()
    x = net.quantize(net.input((1, 32, 32, 4), "float32"), "int8", scale=0.01, zero=0)
    assert least_bytes(net.build(net.dequantize(net.conv(x, 4, 3)))) == 4 * 32 * 32 * 4


def test_weights_arrive_while_earlier_layers_run():
    net = Net()
    x = net.input((1, 32, 32, 16))
    for _ in range(3):
        x = net.conv(x, 16, 3)
    x = net.reshape(net.pool("MAX_POOL_2D", x, 8), (1, 256))
    model = net.build(net.dense(x, 128))
    with_buffers, without = (carina.compile(model, U55, buffering=buffering) for buffering in (True, False))
    assert not commands_of(without, Transfer)
    # Reading the dense layer's 32,768 weights from flash takes about as many cycles.
    assert with_buffers.report.cycles < without.report.cycles - 20_000


def test_constants_in_sram_are_not_copied():
    compiled = carina.compile(image_network(1), U55, memory_mode="Sram_Only")
    assert all(transfer.target.region == TABLES for transfer in commands_of(compiled, Transfer))


def test_recurrent_weights_are_fetched_once():
    net = Net()
    compiled = carina.compile(net.build(net.lstm(net.input((1, 20, 16)), 32)), U55)
    fetched = sum(transfer.source.size_bytes for transfer in commands_of(compiled, Transfer))
    direct = sum(
        span.size_bytes for job in commands_of(compiled, Job) for span in job.weights if span.region == CONSTANTS
    )
    assert fetched + direct <= len(compiled.compilation.constants)


def test_independent_cpu_operators_do_not_split_the_npu_work():
    net = Net()
    outputs = []
    for _ in range(3):
        x = net.quantize(net.input((1, 8, 8, 4), "float32"), "int8", scale=0.01, zero=0)
        outputs.append(net.dequantize(net.conv(x, 8, 3)))
    steps = program_of(carina.compile(net.build(*outputs), U55)).steps
    assert [isinstance(step, HostCall) for step in steps] == [True] * 3 + [False] + [True] * 3


def test_tensors_that_the_cpu_sees_are_aligned_as_asked():
    net = Net()
    a, b = net.input((1, 3, 3, 5)), net.input((1, 3, 3, 5))
    compiled = carina.compile(net.build(net.binary("ADD", a, b), net.conv(a, 3, 3)), U55, cpu_tensor_alignment=128)
    addresses = set(program_of(compiled).addresses.values())
    assert len(addresses) > 1 and all(address % 128 == 0 for address in addresses)


def test_the_same_input_gives_the_same_bytes_whatever_the_hash_seed_and_thread_count(tmp_path):
    net = Net()
    x = net.input((1, 24, 24, 3))
    for channels in (32, 128, 256):
        x = net.conv(x, channels, 3)
    (tmp_path / "wide.tflite").write_bytes(net.build(x))
    (tmp_path / "branched.tflite").write_bytes(image_network(5))
    script = (
        "import carina, hashlib, os, sys\n"
        "os.cpu_count = lambda: int(os.environ['PYTHONHASHSEED'])\n"
        "for path in sys.argv[1:]:\n"
        "    for optimise in ('Performance', 'Size'):\n"
        "        print(hashlib.sha256(carina.compile(path, optimise=optimise, verify=False).data).hexdigest())\n"
    )
    command = [sys.executable, "-c", script, *sorted(tmp_path.iterdir())]
    digests = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "137"}
    assert len(digests) == 1
