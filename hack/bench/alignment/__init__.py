"""Waves of uneven pods under best-effort, with each way of aligning them, and under a strict policy."""
