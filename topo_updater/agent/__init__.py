"""The node daemon: its reconcilers, their wiring in app.py, and its HTTP endpoints."""
