"""Errors that reach the user as a message, never as a traceback."""


class BadInputError(ValueError):
    """A flag, file or annotation is wrong. The text names the cause and the fix."""
