"""Running a command, and turning whatever stops it into a message and an exit status."""

import importlib
import io
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from convexsvm.cli.arguments import parse
from convexsvm.errors import ConvergenceWarning, ConvexSVMError, NotAttainedError, NotSeparableError

# The exit statuses.
SUCCESS = 0
BAD_INPUT = 2
INSEPARABLE = 3
NOT_CERTIFIED = 4
INTERRUPTED = 130
CLOSED_PIPE = 141

# The library's messages name Python's arguments, which are flags here.
_AS_FLAGS = {
    r"(?<=aise )(time_limit|tol)\b": r"--\1",
    r"^(time_limit|tol|lam|C|gamma|degree|coef0|l1_ratio|cv|Cs|lams|nu|epsilon) (?=must|is a)": (
        r"--\1 "
    ),
    r"""\b(penalty|loss|kernel|form|solver)=["']?(\w+)["']?""": r"--\1 \2",
    r"\bScale X( down)?\b": "Use --scale standard",
    r"\bscale X( down)?\b": "use --scale standard",
    r"Try solve\(problem\), with refinement and with no form or solver": (
        "Leave out --form and --solver"
    ),
    r"\bnu = (?=\S+ is too)": "--nu ",
    r"\b(browser|exact)=True": r"--\1",
    r"the encoding argument": "--encoding",
    r"\bmax_work\b": "--max-work",
    r"--(time|l1)_": r"--\1-",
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
        return INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        return CLOSED_PIPE
    except OSError as error:
        _tell(f"{error.filename or 'The output'}: {error.strerror or error}.")
        if error.filename is None:
            _abandon_output()
        return BAD_INPUT


def _run(options: Namespace) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = lambda message, *details: _tell(f"warning: {message}")
        try:
            module = "fit" if options.command in ("fit", "predict") else "commands"
            command = getattr(importlib.import_module(f"convexsvm.cli.{module}"), options.command)
            return int(command(options) or SUCCESS)
        except ConvexSVMError as error:
            _tell(str(error))
            for note in getattr(error, "__notes__", ()):
                print(note, file=sys.stderr)
            if isinstance(error, NotSeparableError):
                return INSEPARABLE
            return NOT_CERTIFIED if isinstance(error, NotAttainedError) else BAD_INPUT
        except MemoryError:
            _tell("There is not enough memory. Use fewer rows or columns.")
            return BAD_INPUT


def _tell(message: str) -> None:
    for pattern, as_flag in _AS_FLAGS.items():
        message = re.sub(pattern, as_flag, message)
    print(f"convexsvm: {message}", file=sys.stderr)


def _abandon_output() -> None:
    """Python flushes once more as it exits, and would complain of the same stream."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
