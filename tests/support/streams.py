"""Hand-made commands, taken through words and back, and run."""

from functools import cache

import numpy as np

from carina.program.commands import CONSTANTS, SCRATCH, Job, Span
from carina.simulator.execute import Executable
from carina.simulator.hazards import find_hazards
from carina.targets.accelerators import accelerator_named
from carina.targets.family import npu_for
from tests.support.jobs import FLASH_SYSTEM

SCRATCH_BYTES = 1 << 16
WHOLE_SCRATCH = (Span(SCRATCH, 0, SCRATCH_BYTES),)


@cache
def npu_named(name):
    return npu_for(accelerator_named(f"ethos-{name}"))


def blocked(job, npu):
    return job._replace(block=npu.best_block(job, FLASH_SYSTEM)[0])


def through_words(commands, npu):
    return npu.decode(npu.encode(commands)[0])


def listing(commands, npu):
    """The disassembly, without its offsets."""
    return [line.split(maxsplit=1)[1] for line in npu.disassemble(npu.encode(commands)[0])]


def run(commands, npu, contents, constants=b""):
    """The scratch after the commands. It starts as zeros, and `contents`: arrays by address."""
    scratch = np.zeros(SCRATCH_BYTES, np.uint8)
    for address, values in contents.items():
        scratch[address : address + values.nbytes] = np.frombuffer(values.tobytes(), np.uint8)
    commands = [blocked(each, npu) if isinstance(each, Job) else each for each in commands]
    Executable(through_words(commands, npu), npu, constants).run({SCRATCH: scratch})
    return scratch


def read(scratch, target):
    """A dense NHWC map."""
    return np.ndarray(target.shape, target.dtype, scratch, target.address)


def hazards_of(commands, npu, written=WHOLE_SCRATCH):
    return find_hazards(through_words(commands, npu), npu, {CONSTANTS: 4096, SCRATCH: SCRATCH_BYTES}, written)
