"""Running a command, and turning whatever stops it into a message and an exit status."""

import importlib
import io
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from convexsvm.cli import status
from convexsvm.cli.arguments import parse
from convexsvm.errors import ConvergenceWarning, ConvexSVMError, NotAttainedError, NotSeparableError

_AS_FLAGS = {
    r"\b(Raise|raise) (time_limit|tol)\b": lambda found: (
        f"{found[1]} --{found[2].replace('_', '-')}"
    ),
    r"^(time_limit|tol|lam|C|gamma|degree|coef0|l1_ratio|cv|Cs|lams|nu|epsilon) (?=must|is a)": (
        lambda found: f"--{found[1].replace('_', '-')} "
    ),
    r"""\b(penalty|loss|kernel|form|solver)=["']?(\w+)["']?""": (
        lambda found: f"--{found[1]} {found[2].lower()}"
    ),
    r"\b([Ss])cale X( down)?\b": (
        lambda found: f"{'Use' if found[1] == 'S' else 'use'} --scale standard"
    ),
    r"Try solve\(problem\), with refinement and with no form or solver": (
        lambda found: "Leave out --form and --solver"
    ),
    r"\bnu = (?=\S+ is too)": lambda found: "--nu ",
    r"browser=True": lambda found: "--browser",
    r"the encoding argument": lambda found: "--encoding",
    r"\bmax_work\b": lambda found: "--max-work",
    r"exact=True": lambda found: "--exact",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return its exit status."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            # What is redirected must match what -o writes, whatever the locale can spell.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        try:
            return _run(parse(sys.argv[1:] if arguments is None else arguments))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return status.INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        return status.CLOSED_PIPE
    except OSError as error:
        _tell(f"{error.filename or 'The output'}: {error.strerror or error}.")
        if error.filename is None:
            _abandon_output()
        return status.BAD_INPUT


def _run(options: Namespace) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = lambda message, *details: _tell(f"warning: {message}")
        try:
            command = importlib.import_module(f"convexsvm.cli.{options.module}")
            return int(command.run(options))
        except ConvexSVMError as error:
            _tell(str(error))
            for note in getattr(error, "__notes__", ()):
                print(note, file=sys.stderr)
            if isinstance(error, NotSeparableError):
                return status.INSEPARABLE
            return status.NOT_CERTIFIED if isinstance(error, NotAttainedError) else status.BAD_INPUT
        except MemoryError:
            _tell("There is not enough memory. Use fewer rows or columns.")
            return status.BAD_INPUT


def _tell(message: str) -> None:
    """The library's messages name Python's arguments, which are flags here."""
    for pattern, as_flag in _AS_FLAGS.items():
        message = re.sub(pattern, as_flag, message)
    print(f"convexsvm: {message}", file=sys.stderr)


def _abandon_output() -> None:
    """Python flushes once more as it exits, and would complain of the same stream."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
