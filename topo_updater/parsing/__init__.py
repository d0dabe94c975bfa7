"""Reads quantities, CPU sets, durations, names, and YAML and JSON documents, with clear errors."""
