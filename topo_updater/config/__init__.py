"""Flags, the environment and the config file, read into frozen values."""
