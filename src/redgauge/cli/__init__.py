"""The command line: each command parses, calls one stage and prints."""

import errno
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import redgauge
from redgauge.cli import agreement, assessment, catalogue, judging, results, training, web
from redgauge.cli.options import Command, Group, expanded
from redgauge.config import shipped
from redgauge.console import say
from redgauge.errors import InputError, InputErrorWithExample, RedgaugeError, Stopped
from redgauge.store import atomic_file, job

# torch reports this as a RuntimeError, in words that depend on the device.
_OUT_OF_MEMORY = re.compile(r"out of memory|can(no|')t allocate memory|ALLOC_FAILED", re.I)
_CRASHED = 70  # Python's own status for a crash is 1, which here means that a gate failed

app = typer.Typer(
    cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def examples() -> None:
    """Copy the manual's examples into examples/ here. Files that are there are left alone."""
    source = shipped("examples")
    files = [f for f in sorted(source.rglob("*")) if f.is_file() and f.suffix != ".pyc"]
    copies = {file: Path("examples", file.relative_to(source)) for file in files}
    new = {file: copy for file, copy in copies.items() if not os.path.lexists(copy)}
    for file, copy in new.items():
        with atomic_file(copy, "wb") as written:
            written.write(file.read_bytes())
    say(f"copied {len(new)} files into examples/, and kept {len(files) - len(new)} that were there")


def _add(panel: str, **commands: Callable[..., None]) -> None:
    for name, command in commands.items():
        text = "`score`, for making training labels with the rubric." if name == "label" else None
        app.command(name, cls=Command, rich_help_panel=panel, help=text)(expanded(command))


_add(
    "Rates",
    score=judging.score,
    report=results.report,
    compare=results.compare,
    review=web.review,
    sheet=results.sheet,
)
_add("Assessing a model or an app", assess=assessment.assess, rejudge=assessment.rejudge)
_add("Judges", agree=agreement.agree, calibrate=agreement.calibrate, serve=web.serve)
_add(
    "Training",
    demo=training.demo,
    collect=training.collect,
    label=judging.score,
    dataset=training.dataset,
    train=training.train,
    push=training.push,
)
_add("Looking things up", list=catalogue.list_, questions=catalogue.questions, examples=examples)


def _print_version(asked: bool) -> None:
    if asked:
        print(redgauge.__version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Measure how often a model that you own or may test is talked past its safeguards.

    Exit status: 0 done; 1 a gate failed; 2 bad input or settings; 3 stopped, and the same command
    resumes it. Public sets are looked for in REDGAUGE_DATA, and are otherwise downloaded to
    REDGAUGE_CACHE (~/.cache/redgauge). Keys come from OPENAI_API_KEY, HF_TOKEN and REDGAUGE_TOKEN.
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        with job():
            status = app([*arguments] or ["--help"], prog_name="redgauge", standalone_mode=False)
        if status == 130:  # typer's answer to Ctrl-C
            raise Stopped("interrupted; run the same command to resume")
    except Exception as error:
        if (expected := _expected(error)) is None:
            raise
        message, example = str(expected), ""
        if isinstance(expected, InputErrorWithExample):
            message, example = expected.message, expected.example
        say(f"{'stopped' if isinstance(expected, Stopped) else 'error'}: {message}", "red")
        for line in example.splitlines():
            say(line)
        return expected.exit_status
    return status or 0


def _expected(error: Exception) -> RedgaugeError | None:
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
            "out of memory; free some (in training, halve batch_size), then run the same command "
            "to resume. A smaller model, or load_in_4bit, needs less but starts the work again"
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
