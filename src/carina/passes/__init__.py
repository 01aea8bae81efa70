"""Exact rewrites of a Graph."""
