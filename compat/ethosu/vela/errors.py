"""Vela's exceptions, as names of the ones that Carina raises."""

from carina.errors import CarinaError, FileError, InvalidConfig

VelaError = CarinaError
InputFileError = FileError
CliOptionError = ConfigOptionError = InvalidConfig
