"""Execution, hazard check and timeline of a command stream."""
