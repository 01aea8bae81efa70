import configparser
import itertools
import re

import pytest

import carina
from carina.errors import FileError, InvalidConfig, TooLarge
from carina.formats.sizes import parse_size
from carina.targets.accelerators import ACCELERATORS
from carina.targets.configs import load_system, section_titles
from tests.support import small_models
from tests.support.shared import model_paths, needs_shared

U55, U65 = ACCELERATORS["ethos-u55-128"], ACCELERATORS["ethos-u65-256"]
CLEAN = """\
[System_Config.Base]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_burst_length=32
Sram_read_latency=16
OffChipFlash_clock_scale=0.25

[System_Config.Board]
inherit=System_Config.Base
OffChipFlash_clock_scale=0.125

[Memory_Mode.Mine]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
arena_cache_size=262144
"""
BASE, BOARD, MINE = CLEAN.split("\n\n")


@pytest.fixture
def load(tmp_path):
    def load(*texts, system="Board", mode="Mine", accelerator=U55):
        paths = [tmp_path / f"{index}.ini" for index in range(len(texts))]
        for path, text in zip(paths, texts):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_system(accelerator, system, mode, paths)

    return load


def test_a_file_gives_its_figures(load):
    system = load(CLEAN)
    assert (system.name, system.clock_hz, system.arena_cache_size, system.warnings) == ("Board", 400e6, 262144, ())
    assert system.constants[:3] == ("OffChipFlash", 1, 1.0)
    assert (system.arena[:3], system.arena.read_latency, system.dedicated_sram) == (("Sram", 0, 8.0), 16, False)


VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "hash comments": "# ours\n" + CLEAN.replace("\n\n", "\n# next\n"),
    "trailing comments": CLEAN.replace("\n", " ; why\n").replace("400e6", "400e6# Hz"),
    "a comment in Latin-1": b"; 5 \xb5s\n" + CLEAN.encode(),
    "colons": CLEAN.replace("=", ": "),
    "spaces": CLEAN.replace("=", " = ").replace("\n", " \t\n"),
    "indented keys": re.sub("^(?=[a-z])", "    ", CLEAN, flags=re.M),
    "lower case": CLEAN.lower().replace("board", "Board").replace("mine", "Mine"),
    "parent after child": f"{BOARD}\n{MINE}\n{BASE}",
    "keys above inherit": CLEAN.replace("inherit=System_Config.Base\n", "").replace("\n\n[M", "\ninherit=Base\n[M"),
    "units": CLEAN.replace("262144", "256K"),
    "keys for other memories": CLEAN.replace("core_clock", "Dram_max_reads=4\nOnChipFlash_clock_scale=1\ncore_clock"),
    "other sections": CLEAN + "[flash_tool]\nport=COM3",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_equals_the_clean_one(load, variant):
    assert load(VARIANTS[variant]) == load(CLEAN)


def test_a_later_file_continues_an_earlier_one(load):
    assert load(CLEAN.replace("400e6", "1e6"), "[System_Config.Base]\ncore_clock=400e6") == load(CLEAN)


def test_arms_sections_can_be_inherited(load):
    system = load(
        "[System_Config.Board]\ninherit=System_Config.Ethos_U65_Mid_End\ncore_clock=8e8", mode=None, accelerator=U65
    )
    assert (system.clock_hz, system.arena.kind, system.arena_cache_size) == (8e8, "Dram", 393216)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Sram_read_latency", "Sram_read_latancy", "did you mean Sram_read_latency"),
        ("core_clock", "coreclock", "did you mean core_clock"),
        ("arena_cache_size", "arena_size", "did you mean arena_cache_size"),
        ("inherit", "inherits", "did you mean inherit"),
        ("[System_Config.Board]", "[System_Confg.Board]", r"did you mean \[System_Config.Board\]"),
        ("[System_Config.Board]", "[System_Config.Baord]", "did you mean Baord"),
        ("=System_Config.Base", "=System_Config.Bsae", "did you mean Base"),
        ("core_clock", "inherit=System_Config.Board\ncore_clock", "Board -> System_Config.Base -> System_Config.Board"),
        ("0.125", "0", "OffChipFlash_clock_scale to '0'"),
        ("0.125", "0,125", "must be a number"),
        ("400e6", "nan", "must be a number"),
        ("=16", "=-16", "from 0 to"),
        ("262144", "big", "must be a size"),
        ("=OffChipFlash", "=OfChipFlash", "did you mean OffChipFlash"),
        ("arena_mem_area=Axi0", "arena_mem_area=Axi1", "needs Sram or Dram"),
        ("const_mem_area=Axi1\n", "", "does not set const_mem_area"),
        ("axi0_port", "core_clock=1e6\naxi0_port", "line 3: .* sets core_clock twice"),
        ("axi0_port", "CORE_CLOCK=1e6\naxi0_port", "twice"),
        ("axi0_port=Sram", "axi0_port Sram", "line 3: 'axi0_port Sram' is neither"),
        ("[System_Config.Base]\n", "", "before any section"),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(InvalidConfig, match=message):
        load(CLEAN.replace(old, new))


def test_unreadable_files_are_named(load):
    with pytest.raises(InvalidConfig, match="not UTF-8"):
        load(CLEAN.encode("utf-16"))
    with pytest.raises(InvalidConfig, match="no sections"):
        load("")
    with pytest.raises(TooLarge):
        load(CLEAN + ";" * 2**20)
    with pytest.raises(FileError, match="nowhere.ini"):
        load_system(U55, config_files="nowhere.ini")


def test_doubtful_settings_warn(load):
    assert "named for the Ethos-U65" in load_system(U55, "Ethos_U65_Embedded").warnings[0]
    assert "vendor_id, which has no effect" in load(CLEAN + "vendor_id=7").warnings[0]
    assert "so Arm's is used" in load(CLEAN, mode="Shared_Sram").warnings[0]


def test_the_only_section_is_the_default(load):
    assert load(CLEAN, mode=None).memory_mode == "Mine"
    with pytest.raises(InvalidConfig, match="--system-config with one of Base, Board"):
        load(CLEAN, system=None)


def test_with_only_sram_the_constants_take_the_other_port():
    system = load_system(U55, memory_mode="Sram_Only")
    assert system.constants == system.arena._replace(port=1) and not system.dedicated_sram


def names(path, part):
    return [title.partition(".")[2] for title in section_titles(path) if title.startswith(part)]


def test_the_built_in_sections_equal_velas_file():
    import ethosu.vela

    path = f"{ethosu.vela.__path__[0]}/../config_files/Arm/vela.ini"
    parser = configparser.ConfigParser()
    assert parser.read(path) and sorted(parser.sections()) == sorted(section_titles("Arm/vela.ini"))
    for system, mode in itertools.product(names(path, "System"), names(path, "Memory")):
        if "Dedicated" not in mode or parser[f"System_Config.{system}"]["axi1_port"] == "Dram":
            assert load_system(U65, system, mode) == load_system(U65, system, mode, path)


@needs_shared
@pytest.mark.parametrize("path", model_paths("configs", "*.ini"), ids=lambda path: path.stem)
def test_every_vendor_configuration_compiles_unless_its_arena_is_in_flash(path):
    for system, mode in itertools.product(names(path, "System"), names(path, "Memory")):
        accelerator = "ethos-u85-256" if "U85" in system else "ethos-u65-256" if "U65" in system else "ethos-u55-128"
        try:
            compiled = carina.compile(
                small_models.classifier(), accelerator, config=path, system_config=system, memory_mode=mode
            )
        except InvalidConfig as error:
            assert re.search("puts arena_mem_area on Axi1, where .* has O..?ChipFlash", str(error))
        else:
            assert (compiled.report.system_config, compiled.report.warnings) == (system, ())


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("256K", 2**18),
        ("256 kb", 2**18),
        ("1.5MiB", 3 * 2**19),
        ("0x100", 256),
        ("70000", 70000),
        (5, 5),
        ("2g", 2**31),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "-1", "1.5", "K", "1,024", "12Q", 1.5, "1e3"])
def test_what_is_not_a_size(text):
    with pytest.raises(InvalidConfig, match="is not a size"):
        parse_size(text)
