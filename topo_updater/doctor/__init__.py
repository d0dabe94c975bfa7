"""The checks of `doctor`. Each takes a CheckContext, and yields faults or raises SkippedError."""
