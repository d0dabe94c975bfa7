"""Steers the scheduler to a node that has room: the labels on blocking pods, and shelving."""
