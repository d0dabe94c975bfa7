"""One module per command, and what they share: wiring and printing, no decisions."""
