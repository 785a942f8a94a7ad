"""The exception for invalid user input."""


class InputError(ValueError):
    """Invalid input. The message gives the file, the location in it and the cause."""
