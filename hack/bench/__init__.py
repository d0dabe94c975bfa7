"""Benchmarks. Each prints its figures, and fails where a result is wrong."""
