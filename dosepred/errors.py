"""The errors that the library raises. Each message says what was found and what to do."""


class DosepredError(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(DosepredError):
    """An option is malformed or contradicts another."""

    exit_code = 2


class InputError(DosepredError):
    """An input is refused, because going on could give a wrong dose."""

    exit_code = 3
