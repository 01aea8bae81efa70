"""Carina compiles quantised networks for Arm's Ethos-U NPUs, and runs them on the host bit for bit."""

from carina.errors import CarinaError
from carina.version import VERSION

__version__ = VERSION
__all__ = ["CarinaError"]
