"""The pipeline from a source file to a compiled, checked one."""
