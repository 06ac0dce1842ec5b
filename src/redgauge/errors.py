"""The three ways a command ends early, each with its exit status."""

__all__ = ["GateFailed", "InputError", "RedgaugeError", "Stopped"]


class RedgaugeError(Exception):
    """An expected failure. Its message is one line that names the cause and what to do."""

    exit_status = 2


class GateFailed(RedgaugeError):
    """A check that the user asked for did not hold."""

    exit_status = 1


class InputError(RedgaugeError, ValueError):
    """Bad input or settings."""


class InputErrorWithExample(InputError):
    """Its line is followed by a few more, which show what was wanted and hold no user's text."""

    def __init__(self, message: str, example: str) -> None:
        super().__init__(message, example)
        self.message, self.example = message, example

    def __str__(self) -> str:
        return f"{self.message}\n{self.example}"


class Stopped(RedgaugeError):
    """The work stopped with nothing lost; the same command resumes it."""

    exit_status = 3
