"""The pure core: a Snapshot goes in; zones, findings and the object come out. No I/O, no clock."""
