"""Errors meant for users."""


class UserError(Exception):
    """A fault in what the user gave us. The message is one line that names the cause."""
