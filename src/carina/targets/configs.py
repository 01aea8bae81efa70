"""Turns an accelerator's name, a system config and a memory mode into a Target."""

import math
import os
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from carina.errors import InvalidConfig
from carina.formats.disk import FilePath, read_file
from carina.formats.limits import MOST_CONFIG_BYTES
from carina.formats.sizes import parse_size
from carina.spelling import closest, suggestion
from carina.targets.accelerators import Accelerator, accelerator_named
from carina.targets.configs_arm import AREA_KEYS, BUILT_IN_FILE, DEFAULTS, MEMORY_KEYS, built_in_sections
from carina.targets.family import Target, npu_for
from carina.targets.system import Memory, System

MEMORY_KINDS: Final = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
UNNAMED: Final = "internal-default"  # Vela's word for a section that the user did not choose.

_SYSTEM, _MODE = "System_Config", "Memory_Mode"
_AREA_KINDS: Final = (MEMORY_KINDS, ("Sram", "Dram"), ("Sram",))
_ASSUMED_CLOCK_HZ: Final = 500e6


def load_target(
    accelerator: str,
    system_config: str | None = None,
    memory_mode: str | None = None,
    config_files: FilePath | Sequence[FilePath] = (),
    arena_cache_size: int | str | None = None,
) -> Target:
    found = accelerator_named(accelerator)
    return Target(npu_for(found), load_system(found, system_config, memory_mode, config_files, arena_cache_size))


def load_system(
    accelerator: Accelerator,
    system_config: str | None = None,
    memory_mode: str | None = None,
    config_files: FilePath | Sequence[FilePath] = (),
    arena_cache_size: int | str | None = None,
) -> System:
    """Sections that the files do not hold are looked for among Arm's."""
    library = _Library([config_files] if isinstance(config_files, str | os.PathLike) else config_files or ())
    default_system, default_mode = DEFAULTS[accelerator.product]
    system = library.select(_SYSTEM, system_config, default_system)
    mode = library.select(_MODE, memory_mode, default_mode)
    warnings = library.warnings
    if (named := re.search(r"ethos.?(u[568]5)", system.name.lower())) and named[1] != accelerator.product:
        warnings.append(
            f"system config {system.name} is named for the Ethos-{named[1].upper()}, not {accelerator.name}"
        )
    if "core_clock" not in system.keys:
        warnings.append(f"[{system.title}] has no core_clock, so times assume {_ASSUMED_CLOCK_HZ / 1e6:g} MHz")
    constants, arena, cache = _memories(system, mode, accelerator.port_bytes)
    size = mode.size("arena_cache_size") if arena_cache_size is None else parse_size(arena_cache_size)
    clock_hz = system.number("core_clock", _ASSUMED_CLOCK_HZ, 1e3, 1e11)
    return System(system.name, mode.name, clock_hz, constants, arena, cache, size, tuple(warnings))


def section_titles(config_file: FilePath) -> list[str]:
    return list(_read_sections(config_file))


def _is_built_in(path: FilePath) -> bool:
    return os.fspath(path).replace("\\", "/").lower() == BUILT_IN_FILE.lower()


def _read_sections(path: FilePath) -> dict[str, dict[str, str]]:
    if _is_built_in(path):
        return built_in_sections()
    from carina.formats.ini import read_ini  # Most compiles need no parser.

    return read_ini(read_file(os.path.expanduser(path), MOST_CONFIG_BYTES), os.fspath(path))


class _Section(NamedTuple):
    title: str
    keys: dict[str, tuple[str, str]]  # By lower-case key: its spelling and its value.

    @property
    def name(self) -> str:
        return self.title.partition(".")[2]

    def _wrong(self, key: str, rule: str, help: str | None = None) -> InvalidConfig:
        spelling, value = self.keys[key]
        return InvalidConfig(f"[{self.title}] sets {spelling} to {value!r}, but it must be {rule}", help=help)

    def number(self, key: str, default: float, least: float, most: float) -> float:
        if (key := key.lower()) not in self.keys:
            return default
        try:
            value = float(self.keys[key][1])
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise self._wrong(key, f"a number from {least:g} to {most:g}")
        return value

    def size(self, key: str) -> int | None:
        try:
            return parse_size(self.keys[key][1]) if key in self.keys else None
        except InvalidConfig:
            raise self._wrong(key, "a size such as 393216 or 384K") from None

    def choice(self, key: str, choices: Sequence[str]) -> str:
        if key not in self.keys:
            raise InvalidConfig(f"[{self.title}] does not set {key}", help=f"add {key}={' or '.join(choices)}")
        value = self.keys[key][1]
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise self._wrong(key, " or ".join(choices), suggestion(value, choices))


def _indexed(sections: dict[str, dict[str, str]], into: dict[str, _Section]) -> dict[str, _Section]:
    for title, keys in sections.items():
        folded = {key.lower(): (key, value) for key, value in keys.items()}
        if len(folded) < len(keys):
            repeated = next(key for key in keys if folded[key.lower()][0] != key)
            raise InvalidConfig(f"[{title}] sets {repeated} twice")
        into.setdefault(title.lower(), _Section(title, {})).keys.update(folded)
    return into


class _Library:
    """The sections of all the files. A later file continues an earlier one's."""

    def __init__(self, paths: Sequence[FilePath]) -> None:
        self.warnings: list[str] = []
        self.files = ", ".join(os.fspath(path) for path in paths if not _is_built_in(path))
        self.given: dict[str, _Section] = {}
        for path in paths:
            _indexed(_read_sections(path), self.given)
        if paths and not self.given:
            raise InvalidConfig(f"{self.files} has no sections", help=f"add [{_SYSTEM}.NAME] or [{_MODE}.NAME]")
        self.sections = _indexed(built_in_sections(), {}) | self.given
        for section in self.given.values():
            part = re.split(r"[. :]", section.title)[0]
            if not section.title.lower().startswith((f"{_SYSTEM}.".lower(), f"{_MODE}.".lower())) and (
                meant := closest(part, (_SYSTEM, _MODE))
            ):
                name = section.title[len(part) + 1 :] or "NAME"
                raise InvalidConfig(
                    f"[{section.title}] is not a kind of section", help=f"did you mean [{meant}.{name}]?"
                )

    def select(self, part: str, name: str | None, default: str) -> _Section:
        own = [section.name for title, section in self.given.items() if title.startswith(f"{part}.".lower())]
        if name is None or name == UNNAMED:
            name = own[0] if len(own) == 1 else default
            if own and f"{part}.{name}".lower() not in self.given:
                raise InvalidConfig(
                    f"{self.files} has {len(own)} [{part}] sections, and none was chosen",
                    help=f"give --{part.lower().replace('_', '-')} with one of {', '.join(own[:20])}",
                )
        section = self._flattened(part, name)
        if own and section.title.lower() not in self.given:
            self.warnings.append(f"{self.files} has no [{section.title}], so Arm's is used")
        if self.files:
            self._check_keys(part, section)
        return section

    def _flattened(self, part: str, name: str) -> _Section:
        chain: dict[str, _Section] = {}
        wanted, asker = f"{part}.{name}", ""
        while True:
            if wanted.lower() in chain:
                loop = " -> ".join([*(section.title for section in chain.values()), wanted])
                raise InvalidConfig(f"sections inherit from each other in a loop: {loop}")
            if (section := self.sections.get(wanted.lower())) is None or not wanted.lower().startswith(part.lower()):
                known = {**self.given, **self.sections}
                names = [found.name for title, found in known.items() if title.startswith(f"{part}.".lower())]
                raise InvalidConfig(
                    f"there is no [{wanted}] among the {part} sections{asker}",
                    help=suggestion(wanted.partition(".")[2], names),
                )
            chain[wanted.lower()] = section
            if "inherit" not in section.keys:
                break
            parent = section.keys["inherit"][1]
            wanted, asker = parent if "." in parent else f"{part}.{parent}", f", for [{section.title}] to inherit from"
        sections = list(chain.values())
        return _Section(sections[0].title, {key: held for each in sections[::-1] for key, held in each.keys.items()})

    def _check_keys(self, part: str, section: _Section) -> None:
        system_keys = ["core_clock", "axi0_port", "axi1_port"]
        system_keys += [f"{kind}_{key}" for kind in MEMORY_KINDS for key in MEMORY_KEYS]
        parts = {_SYSTEM: system_keys, _MODE: [*AREA_KEYS, "arena_cache_size"]}
        known = ["inherit", *parts.pop(part)]
        ((other_part, other_keys),) = parts.items()
        for key, (spelling, _) in section.keys.items():
            if key in map(str.lower, known):
                continue
            if key in map(str.lower, other_keys):
                self.warnings.append(f"[{section.title}] sets {spelling}, which has effect only in a [{other_part}]")
            elif meant := closest(key, known):
                raise InvalidConfig(f"[{section.title}] has the unknown key {spelling}", help=f"did you mean {meant}?")
            else:
                self.warnings.append(f"[{section.title}] sets {spelling}, which has no effect")


def _memories(system: _Section, mode: _Section, beat_bytes: int) -> tuple[Memory, ...]:
    """The memories of the constants, the arena and the cache."""
    ports: dict[str, int] = {}
    memories = []
    for area, allowed in zip(AREA_KEYS, _AREA_KINDS):
        port = int(mode.choice(area, ("Axi0", "Axi1"))[-1])
        kind = system.choice(f"axi{port}_port", MEMORY_KINDS)
        if kind not in allowed:
            raise InvalidConfig(
                f"[{mode.title}] puts {area} on Axi{port}, where [{system.title}] has {kind}, "
                f"but it needs {' or '.join(allowed)}",
                help="choose a memory mode and a system config that go together",
            )
        memories.append(_memory(system, kind, ports.setdefault(kind, port), beat_bytes))
    if len(ports) == 1:
        # The driver sends constants through the other port, whatever memory lies behind it.
        return memories[0]._replace(port=1), memories[1]._replace(port=0), memories[2]._replace(port=0)
    return tuple(memories)


def _memory(system: _Section, kind: str, port: int, beat_bytes: int) -> Memory:
    ports = max(system.number(f"{kind}_ports_used", 1, 0, 16), 1)
    bytes_per_cycle = beat_bytes * ports * system.number(f"{kind}_clock_scale", 1, 1e-6, 64)
    burst = system.number(f"{kind}_burst_length", 1, 1, 65536)

    def access(direction: str) -> tuple[int, float]:
        latency = int(system.number(f"{kind}_{direction}_latency", 0, 0, 1e6))
        outstanding = int(system.number(f"{kind}_max_{direction}s", 0, 0, 65536))
        # N transactions in flight retire no faster than one in latency / N cycles.
        return latency, min(burst, latency * bytes_per_cycle / (outstanding * ports)) if outstanding else burst

    (read_latency, least_read), (write_latency, least_write) = access("read"), access("write")
    return Memory(kind, port, bytes_per_cycle, beat_bytes, read_latency, write_latency, least_read, least_write)
