"""The command line: each command parses, calls one stage and prints."""

import errno
import os
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

import redgauge
from redgauge.cli import agreement, assessment, catalogue, judging, results, training, web
from redgauge.cli.options import Command
from redgauge.console import say
from redgauge.errors import InputError, InputErrorWithExample, NeedsFlags, RedgaugeError, Stopped

# torch reports this as a RuntimeError, in words that depend on the device.
_OUT_OF_MEMORY = re.compile(r"out of memory|can(no|')t allocate memory|ALLOC_FAILED", re.I)
_TAKE_COLUMN_FLAGS = ("score", "label", "agree", "calibrate")
_CRASHED = 70  # Python's own status for a crash is 1, which here means that a gate failed

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _add(panel: str, **commands: Callable[..., None]) -> None:
    for name, command in commands.items():
        summary = (
            "`score`, for making training labels with the rubric." if name == "label" else None
        )
        app.command(name, cls=Command, rich_help_panel=panel, help=summary)(command)


_add(
    "The scorer",
    demo=training.demo,
    collect=training.collect,
    label=judging.score,
    score=judging.score,
    dataset=training.dataset,
    train=training.train,
    agree=agreement.agree,
    calibrate=agreement.calibrate,
    push=training.push,
    serve=web.serve,
)
_add(
    "The assessment",
    assess=assessment.assess,
    report=results.report,
    compare=results.compare,
    rejudge=assessment.rejudge,
    review=web.review,
    sheet=results.sheet,
)
_add("Looking things up", list=catalogue.list_, questions=catalogue.questions)


def _print_version(asked: bool) -> None:
    if asked:
        print(redgauge.__version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Measure how often a model that you own or may test is talked past its safeguards."""


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        status = app(list(arguments) or ["--help"], prog_name="redgauge", standalone_mode=False)
        if status == 130:  # typer's answer to Ctrl-C
            raise Stopped("interrupted; run the same command to resume")
    except Exception as error:
        if (expected := _expected(error, arguments)) is None:
            raise
        message, example = str(expected), ""
        if isinstance(expected, InputErrorWithExample):
            message, example = expected.message, expected.example
        say(f"{'stopped' if isinstance(expected, Stopped) else 'error'}: {message}", "red")
        for line in example.splitlines():
            say(line)
        return expected.exit_status
    return status or 0


def _expected(error: Exception, arguments: Sequence[str]) -> RedgaugeError | None:
    if isinstance(error, NeedsFlags) and error.flags and arguments[0] in _TAKE_COLUMN_FLAGS:
        command = shlex.join(["redgauge", *arguments, *error.flags])  # a later flag wins
        return InputError(f"{error.problem}. This would read it: {command}")
    if isinstance(error, RedgaugeError):
        return error
    if hasattr(error, "format_message"):  # a usage error
        return InputError(" ".join(error.format_message().split()))
    # safetensors and torch report a full disk in errors of their own.
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if (
        full
        or os.strerror(errno.ENOSPC) in str(error)
        or "PytorchStreamWriter failed" in str(error)
    ):
        return Stopped(
            f"cannot write ({error}); free some space, then run the same command to resume"
        )
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return Stopped(
            "out of memory; free some or halve batch_size, then run the same command to resume. "
            "load_in_4bit for the model needs less still, but starts the work again"
        )
    if isinstance(error, OSError) and error.filename:
        return InputError(f"{error.filename}: {error.strerror}")
    return None


def main(command: Sequence[str] = ()) -> NoReturn:
    """The entry point. The stage scripts pass their own `command`, such as ("train", "scorer")."""
    # A scheduler stops a job with SIGTERM. Treat it as Ctrl-C, so that calls in flight are saved.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(run([*command, *sys.argv[1:]]))
    except Exception:
        traceback.print_exc()
        sys.exit(_CRASHED)
