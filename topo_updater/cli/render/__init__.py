"""Turns results into the public reports, and those into text for a terminal."""
