"""The list of accelerators, which ExecuTorch checks its targets against."""

from enum import Enum

from carina.targets.accelerators import ACCELERATORS

Accelerator = Enum(  # type: ignore[misc]
    "Accelerator", {f"Ethos_{each.product.upper()}_{each.macs}": name for name, each in ACCELERATORS.items()}
)
