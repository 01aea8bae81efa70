"""The Graph level: typed SSA in a few integer operations."""
