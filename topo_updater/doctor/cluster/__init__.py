"""`doctor` for a whole cluster. It needs only the API server."""
