"""The exception type for invalid input."""


class NlosError(Exception):
    """Invalid input. The message is one line that names the cause; commands print it and nodes log it."""
