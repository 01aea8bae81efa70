"""The flags of `carina compile`: every one of Vela's, and Carina's own."""

import argparse
from typing import Any, Final

from carina.cli import flags
from carina.targets.accelerators import ACCELERATORS, DEFAULT_ACCELERATOR

# By flag: the function in report.listings that it prints, and its help.
LISTINGS: Final = {
    "--verbose-config": ("list_config", "the clock and the memories"),
    "--verbose-operators": ("list_operators", "the source operators"),
    "--verbose-quantization": ("list_quantization", "scales and zero points"),
    "--verbose-graph": ("list_graph", "the graph before and after rewriting"),
    "--verbose-schedule": ("list_schedule", "stripes, blocks and layouts"),
    "--verbose-allocation": ("list_allocation", "addresses and lifetimes"),
    "--verbose-high-level-command-stream": ("list_commands", "jobs, transfers and waits"),
    "--verbose-register-command-stream": ("list_registers", "a disassembly"),
    "--verbose-performance": ("list_performance", "each operator's cost; also writes the per-layer CSV"),
}

_SWITCH: Final[dict[str, Any]] = {"action": "store_const", "const": True}
# By flag: how it is parsed, and why it has no effect.
WITHOUT_EFFECT: Final[dict[str, tuple[dict[str, Any], str]]] = {
    "--tensor-allocator": (flags.one_of("HillClimb", "LinearAlloc", "Greedy"), "there is one allocator"),
    "--hillclimb-max-iterations": ({"type": int}, "the allocator sets its own effort"),
    "--max-block-dependency": ({"type": int, "choices": range(4)}, "the safe overlap is worked out exactly"),
    "--recursion-limit": ({"type": int}, "nothing recurses over the model"),
    "--force-symmetric-int-weights": (_SWITCH, "weights' zero points are used as the reference kernels use them"),
    "--experimental-softmax-int16-neg-exp-range": ({"type": float}, "softmax always equals TFLite Micro's"),
    "--debug-force-regor": (_SWITCH, "there is one compiler core"),
    "--debug-force-legacy-core": (_SWITCH, "there is one compiler core"),
    "--verbose-packing": (_SWITCH, "see --verbose-schedule"),
    "--verbose-tensor-format": (_SWITCH, "see --verbose-schedule"),
    "--verbose-tensor-purpose": (_SWITCH, "see --verbose-allocation"),
}


def is_set(arguments: argparse.Namespace, flag: str) -> bool:
    value = getattr(arguments, flag[2:].replace("-", "_"))
    return value is not None and value is not False


def add_compile_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [options]"
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a .tflite or .tosa file")

    target = parser.add_argument_group("target")
    target.add_argument(
        "--accelerator-config",
        type=flags.accelerator,
        default=DEFAULT_ACCELERATOR,
        metavar="NPU",
        help=f"{', '.join(ACCELERATORS)} (default: %(default)s)",
    )
    flags.add_system_flags(target)

    add = parser.add_argument_group("schedule").add_argument
    add("--optimise", **flags.one_of("Performance", "Size"), default="Performance", help="fewest cycles or least SRAM")
    add("--sram", type=flags.size, metavar="SIZE", help="the fastest schedule that fits, such as in 256K, or an error")
    add("--arena-cache-size", type=flags.size, metavar="SIZE", help="a limit on dedicated SRAM; otherwise a target")
    add("--integer-io", action="store_true", help="drop the float conversions at the model's inputs and outputs")
    add("--ignore-ops", action="append", default=[], metavar="TYPES", help="TFLite operators to leave on the CPU")
    add("--cpu-tensor-alignment", type=int, default=16, metavar="BYTES", help="a power of two (default: 16)")
    add("--disable-cascading", dest="cascading", action="store_false", help="run each layer whole")
    add("--disable-buffering", dest="buffering", action="store_false", help="never prefetch weights to SRAM")
    add("--disable-ifm-reuse", dest="input_reuse", action="store_false", help="never write an output over an input")
    add("--disable-chaining", dest="chaining", action="store_false", help="never chain operations on an Ethos-U85")
    add("--disable-fwd", dest="fast_decoder", action="store_false", help="never use the U85's fast weight decoder")
    add("--no-verify", dest="verify", action="store_false", help="skip the check in the simulator")

    add = parser.add_argument_group("output").add_argument
    add("--output-dir", default="output", metavar="DIR", help="made if it is missing (default: %(default)s)")
    add("--output-format", **flags.one_of("tflite", "raw"), default="tflite", help="raw is a .npz, as for ExecuTorch")
    add("--cop-format", **flags.one_of("COP1", "COP2"), help="of the driver payload (default: COP1)")
    add("--separate-io-regions", action="store_true", help="give inputs and outputs regions of their own; needs COP2")
    add("--report", metavar="FILE.html", help="write a page with the timeline, the memory map and each operator's cost")
    add("--json", action="store_true", help="print the whole report as JSON, in place of the summary")
    add("--enable-debug-db", action="store_true", help="write the XML that maps commands back to operators")

    add = parser.add_argument_group("listings").add_argument
    for flag, text in {
        "--verbose-all": "all the --verbose listings",
        **{flag: text for flag, (_, text) in LISTINGS.items()},
        "--verbose-cycle-estimate": "cycles by memory",
        "--verbose-weights": "the weights' size before and after encoding",
        "--verbose-progress": "each phase as it starts",
        "--show-cpu-operations": "where each operator runs",
        "--show-subgraph-io-summary": "the inputs and outputs",
        "--timing": "the time that each phase took",
    }.items():
        add(flag, action="store_true", help=text)

    add = parser.add_argument_group("instead of compiling").add_argument
    add("--list-config-files", action="store_true", help="list the built-in configuration files")
    add("--list-configs", metavar="FILE", help="list the sections of a configuration file")
    add("--supported-ops-report", action="store_true", help="write SUPPORTED_OPS.md in the current folder")
    add("--api-version", action="store_true", help=argparse.SUPPRESS)

    for flag, (parsing, _) in WITHOUT_EFFECT.items():
        parser.add_argument(flag, **parsing, help=argparse.SUPPRESS)
    parser.epilog = "Vela's other flags are accepted, and say that they have no effect."
