import numpy as np
import pytest

import carina
from carina.program.commands import SCRATCH, Job
from tests.support.tflite_builder import Net


def compiled_jobs(model, memory_mode):
    """The compile checks itself, so its weights are known to decode to the right values."""
    compiled = carina.compile(model, "ethos-u85-256", system_config="Ethos_U85_SYS_DRAM_Mid", memory_mode=memory_mode)
    commands = compiled.compilation.subgraphs[0].streams[0].commands
    return compiled.report.cycles, [command for command in commands if isinstance(command, Job) and command.weights]


def dense_layers():
    net = Net(0)
    return net.build(net.dense(net.dense(net.input((1, 256)), 192), 128))


def test_dense_layers_take_the_fast_decoder_only_where_memory_can_feed_it():
    cycles, jobs = compiled_jobs(dense_layers(), "Sram_Only")
    assert all(job.block.fast_weights and job.weights[0].start % 32 == 0 for job in jobs)
    assert cycles < (256 * 192 + 192 * 128) / 16
    assert not any(job.block.fast_weights for job in compiled_jobs(dense_layers(), "Shared_Sram")[1])


def test_shared_weights_take_the_fast_decoder_in_sram():
    net = Net(0)
    x = net.input((1, 128), scale=0.05, zero=0)
    weights = net.constant(np.random.default_rng(0).integers(-127, 128, (128, 128), np.int8), scale=0.001)
    for _ in range(24):
        x = net.op("FULLY_CONNECTED", [x, weights], (1, 128), scale=0.05, zero=0)
    _, jobs = compiled_jobs(net.build(x), "Shared_Sram")
    fast = [job.weights[0] for job in jobs if job.block.fast_weights]
    assert len(fast) >= 23
    assert all(span.start % 32 == 0 for span in fast)
    assert sum(span.region == SCRATCH for span in fast) >= 22


@pytest.mark.parametrize("zeros", [1, 2])
def test_two_zeros_in_every_four_weights_halve_the_macs(zeros):
    net, rng = Net(0), np.random.default_rng(0)
    weights = rng.integers(1, 100, (32, 3, 3, 32, 4)) * rng.choice([-1, 1], (32, 3, 3, 32, 4))
    weights *= rng.permuted(np.broadcast_to(np.arange(4) >= zeros, weights.shape), axis=-1)
    x = net.input((1, 16, 16, 128), scale=0.05)
    filters = net.constant(weights.reshape(32, 3, 3, 128).astype(np.int8), scale=0.001)
    y = net.op("CONV_2D", [x, filters], (1, 16, 16, 32), scale=0.2, zero=0, strideW=1, strideH=1)
    cycles, jobs = compiled_jobs(net.build(y), "Sram_Only")
    dense_cycles = 16 * 16 * weights.size / 256
    assert {job.block.sparse for job in jobs} == {zeros == 2}
    assert cycles == pytest.approx(dense_cycles / zeros, rel=0.1)
