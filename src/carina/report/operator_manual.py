"""The operator manual, made from the importer's rules and the limits that its refusals name."""

import textwrap
from collections.abc import Iterable, Sequence
from types import ModuleType

from carina.errors import Limit
from carina.importers.tflite import islands, resources, size_arithmetic
from carina.importers.tflite import limits as source_limits
from carina.importers.tflite.call import RULES
from carina.lowering import limits as kernel_limits
from carina.lowering.expansions import limits as expansion_limits


def operator_manual() -> str:
    """Markdown: docs/operators.md, and what `--supported-ops-report` writes."""
    operators = [
        (
            kind,
            ", ".join(dtype.name for dtype in rule.types),
            ", ".join(f"`{limit.name}`" for limit in rule.limits),
            " ".join((rule.translate.__doc__ or "").split()),
        )
        for kind, rule in sorted(RULES.items())
    ]
    blocks = [
        "# TFLite operators",
        _paragraph(
            "These operators run on the NPU, at any rank, batch, axis and broadcast unless a limit says otherwise. "
            "Each equals TFLite Micro's reference kernel bit for bit, or LiteRT's where TFLite Micro lacks the "
            "operator or the type. Any other operator stays on the CPU unchanged, and the compiler names it, the limit "
            "that it breaks, and what to change. An operator whose inputs are all constants is worked out at compile "
            "time. `carina --supported-ops-report` generates this page."
        ),
        _table(("Operator", "Input types", "Limits of its own", "Note"), operators),
        "## Dynamic sizes",
        _paragraph(
            "A model with a dynamic batch is compiled for the shapes that its inputs store, which is a batch of 1. "
            "Every size that follows from them is worked out and written to the compiled file. So is arithmetic on "
            f"shapes, which may also use {', '.join(size_arithmetic.KINDS)}."
        ),
        "## State and control flow",
        _paragraph(
            f"A resource variable ({', '.join(resources.KINDS)}) becomes a variable tensor in the arena that the NPU "
            "updates, within the limits `state` and `initial-value`. The states of an LSTM or SVDF stay in the arena "
            "too. WHILE and IF run on the CPU, and their bodies are compiled."
        ),
        "## Float operators",
        _paragraph(
            "Float operators between a DEQUANTIZE and a QUANTIZE become one table if they depend only on the "
            "dequantised tensor and on constants of a single value. A product or quotient of two 8-bit tensors becomes "
            "a table and a multiplication, if that gives all 65,536 results. A selection between two such "
            "functions of one tensor becomes two tables. These may take part: "
            f"{', '.join(sorted(islands.KINDS))}. Tables use the host's C library, as TFLite does, so on another "
            "host an entry that is very near a tie may round the other way."
        ),
        "## Limits of the source model",
        _limits(source_limits),
        "## Limits of the NPU",
        _limits(kernel_limits, expansion_limits),
    ]
    return "\n\n".join(blocks) + "\n"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False)


def _limits(*modules: ModuleType) -> str:
    limits = dict.fromkeys(item for module in modules for item in vars(module).values() if isinstance(item, Limit))
    rows = [(f"`{limit.name}`", _sentence(limit.rule), _sentence(limit.remedy)) for limit in limits]
    return _table(("Limit", "Rule", "What to change"), rows)


def _sentence(clause: str) -> str:
    return f"{clause}." if clause.startswith(("int", "uint")) else f"{clause[0].upper()}{clause[1:]}."


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, ["---"] * len(titles), *rows))
