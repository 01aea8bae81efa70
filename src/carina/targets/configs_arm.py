"""Arm's named system configs and memory modes, which Vela's users know as Arm/vela.ini."""

from typing import Final

BUILT_IN_FILE: Final = "Arm/vela.ini"
MEMORY_KEYS: Final = (
    "clock_scale",
    "ports_used",
    "burst_length",
    "read_latency",
    "write_latency",
    "max_reads",
    "max_writes",
)
AREA_KEYS: Final = ("const_mem_area", "arena_mem_area", "cache_mem_area")

# A product's system config and memory mode when none is named.
DEFAULTS: Final = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}

# The clock, the SRAM on port 0, and the memory on port 1. A memory's figures are in the order of MEMORY_KEYS.
_SYSTEMS: Final = {
    "Ethos_U55_Deep_Embedded": (200e6, (1, 1, 32, 32, 32, 8, 8), "OffChipFlash", (0.0625, 1, 128, 64, 0, 2, 0)),
    "Ethos_U55_High_End_Embedded": (500e6, (1, 1, 32, 32, 32, 4, 4), "OffChipFlash", (0.125, 1, 128, 64, 0, 2, 0)),
    "Ethos_U65_Embedded": (500e6, (1, 1, 32, 32, 32, 8, 8), "OffChipFlash", (0.0625, 1, 128, 64, 0, 2, 0)),
    "Ethos_U65_Mid_End": (500e6, (1, 1, 32, 32, 32, 8, 8), "Dram", (0.46875, 1, 128, 500, 250, 12, 6)),
    "Ethos_U65_High_End": (1e9, (1, 1, 32, 32, 32, 16, 16), "Dram", (0.234375, 1, 128, 500, 250, 24, 12)),
    "Ethos_U65_Client_Server": (1e9, (1, 1, 32, 32, 32, 16, 16), "Dram", (0.75, 1, 128, 500, 250, 24, 12)),
    "Ethos_U85_SYS_Flash_Low": (200e6, (1, 2, 64, 8, 8, 8, 8), "OffChipFlash", (0.0625, 1, 128, 32, 0, 2, 0)),
    "Ethos_U85_SYS_Flash_High": (500e6, (1, 2, 64, 32, 32, 8, 8), "OffChipFlash", (0.0625, 1, 128, 64, 0, 2, 0)),
    "Ethos_U85_SYS_DRAM_Low": (500e6, (1, 2, 64, 16, 16, 8, 8), "Dram", (0.46875, 1, 128, 500, 250, 24, 12)),
    "Ethos_U85_SYS_DRAM_Mid": (1e9, (1, 2, 64, 32, 32, 8, 8), "Dram", (0.75, 1, 128, 500, 250, 64, 32)),
    "Ethos_U85_SYS_DRAM_High": (1e9, (1, 4, 64, 32, 32, 8, 8), "Dram", (0.75, 2, 128, 500, 250, 64, 32)),
}
_MODES: Final = {
    "Sram_Only": ("Axi0", "Axi0", "Axi0"),
    "Shared_Sram": ("Axi1", "Axi0", "Axi0"),
    "Dedicated_Sram": ("Axi1", "Axi1", "Axi0"),
}


def built_in_sections() -> dict[str, dict[str, str]]:
    sections = {}
    for name, (clock, sram, kind, other) in _SYSTEMS.items():
        keys = {"core_clock": str(clock), "axi0_port": "Sram", "axi1_port": kind}
        for memory, figures in (("Sram", sram), (kind, other)):
            keys |= {f"{memory}_{key}": str(figure) for key, figure in zip(MEMORY_KEYS, figures)}
        sections[f"System_Config.{name}"] = keys
    for name, ports in _MODES.items():
        sections[f"Memory_Mode.{name}"] = dict(zip(AREA_KEYS, ports))
    for size in (256, 384, 512):
        sections[f"Memory_Mode.Dedicated_Sram_{size}KB"] = {
            **sections["Memory_Mode.Dedicated_Sram"],
            "arena_cache_size": str(size * 1024),
        }
    return sections
