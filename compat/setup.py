"""Carina under Vela's names. Install it instead of `ethos-u-vela`, which owns the same files.

With AS_VELA_VERSION=5.2.0 set, the distribution also takes Vela's name and that version, to satisfy a client's pin.
"""

import os

from setuptools import setup

pinned = os.environ.get("AS_VELA_VERSION")
setup(
    name="ethos-u-vela" if pinned else "carina-vela",
    version=f"{pinned}+carina" if pinned else "0.1.0",
    description="The `vela` command and the `ethosu.vela` entry points, served by Carina",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=["ethosu.vela"],
    entry_points={"console_scripts": ["vela = ethosu.vela.vela:command"]},
)
