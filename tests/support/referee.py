"""The referee in ../shared: an independent timeline, which also finds missing waits and unsafe BLOCKDEPs."""

import importlib
import struct
import sys

from carina.program.commands import CONSTANTS, FAST_SCRATCH, SCRATCH
from tests.support.shared import SHARED

# The scoreboard's accelerator, system config and memory mode.
TARGETS = {
    "A": ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "B": ("ethos-u55-256", "Ethos_U55_High_End_Embedded", "Sram_Only"),
    "C": ("ethos-u65-256", "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "D": ("ethos-u85-256", "Ethos_U85_SYS_DRAM_Mid", "Shared_Sram"),
}


def referee(module=""):
    if (tools := str(SHARED / "tools")) not in sys.path:
        sys.path.append(tools)
    return importlib.import_module(f"referee.{module}" if module else "referee")


def referee_playback(words, target):
    """The referee's timeline of one command stream, with its own reading of the target's configuration."""
    accelerator = referee("target").Accelerator.from_config_word(target.npu.accelerator.config_word)
    system = referee("target").load_system(target.system.name, target.system.memory_mode, accelerator.beat_bytes)
    memories = {CONSTANTS: system.const, SCRATCH: system.arena, FAST_SCRATCH: system.cache}
    regions = {number: referee("footprint").Region(memory, number, 0, 1 << 40) for number, memory in memories.items()}
    entries = referee("stream").decode(struct.unpack(f"<{len(words) // 4}I", words), accelerator)
    return referee("timeline").play(entries, accelerator, regions, system.const)
