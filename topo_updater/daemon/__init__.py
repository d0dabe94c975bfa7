"""The running whole: the loop, its workers, their pacing and their health."""
