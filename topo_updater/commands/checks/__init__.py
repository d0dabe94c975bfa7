"""The checks of `doctor`. Each takes an Exam and yields faults, or raises SkippedError."""
