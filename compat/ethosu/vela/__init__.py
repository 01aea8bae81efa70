"""The parts of Vela's Python interface that build tools call, served by Carina."""

__version__ = "5.2.0"  # The release of Vela whose interface this is.
