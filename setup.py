"""Compiles every module whose first line is a `# cython:` directive.

`CARINA_COMPILE=PATTERN python setup.py build_ext --inplace` rebuilds only the modules whose path holds PATTERN.
"""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0", "-fno-trapping-math"]


def compiled_modules() -> list[Extension]:
    pattern = os.environ.get("CARINA_COMPILE", "")
    return [
        Extension(".".join(path.with_suffix("").parts[1:]), [path.as_posix()], extra_compile_args=FLAGS)
        for path in sorted(Path("src").rglob("*.py"))
        if pattern in path.as_posix() and path.read_bytes().startswith(b"# cython:")
    ]


setup(
    ext_modules=cythonize(compiled_modules(), build_dir="build/cython", language_level=3, quiet=True),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
