"""Vela's output for a model, compiled on first use. Set CARINA_VELA_CACHE to a folder to keep it between runs."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="carina-vela-")


def vela_output(path, accelerator, system_config, memory_mode, optimise="Performance"):
    folder = Path(os.environ.get("CARINA_VELA_CACHE") or _scratch().name) / f"{accelerator}-{memory_mode}-{optimise}"
    output = folder / f"{path.stem}_vela.tflite"
    if not output.exists():
        flags = ["--accelerator-config", accelerator, "--config", "Arm/vela.ini", "--system-config", system_config]
        flags += ["--memory-mode", memory_mode, "--optimise", optimise, "--output-dir", folder]
        subprocess.run([sys.executable, "-m", "ethosu.vela", path, *flags], check=True, capture_output=True)
    return output
