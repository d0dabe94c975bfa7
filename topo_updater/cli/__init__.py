"""The command line. Each command has a module with its flags, its wiring and its exit status."""
