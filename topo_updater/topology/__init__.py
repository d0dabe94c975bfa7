"""The pure core: it turns a Snapshot into the usage of each zone. It does no I/O and reads no clock."""
