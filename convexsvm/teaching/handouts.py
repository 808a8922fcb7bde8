"""Writing a course's files into a folder, and the lessons as notebooks."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from pathlib import Path

from convexsvm.errors import InputError, require
from convexsvm.files.models.archive import PathLike, as_path, replacing

_HERE = Path(__file__).parent
# The build copies the lessons into the package. A clone that is run in place has only the second.
_LESSON_FOLDERS = (_HERE / "lessons", _HERE.parents[1] / "examples" / "lessons")
OR_OVERWRITE = "Choose another name, or use --overwrite (in Python, overwrite=True)."


def refuse_to_replace(file: Path, content: bytes, remedy: str) -> None:
    """Raise if the file holds something else, which may be someone's work."""
    if file.is_file() and file.stat().st_size and file.read_bytes() != content:
        raise InputError(f"{str(file)!r} exists and differs, so it is not replaced. {remedy}")


def write_files(
    folder: PathLike,
    texts: Mapping[str, str],
    *,
    overwrite: bool = False,
    remedy: str = "Choose another folder.",
) -> list[Path]:
    """Write files by name. If one of them may not be replaced, none is written."""
    contents = {as_path(folder) / name: text.encode() for name, text in texts.items()}
    for file, content in contents.items():
        if file.is_dir():
            raise InputError(f"{str(file)!r} is a folder, and is not replaced.")
        if not overwrite:
            refuse_to_replace(file, content, remedy)
    as_path(folder).mkdir(parents=True, exist_ok=True)
    for file, content in contents.items():
        with replacing(file) as stream:
            stream.write(content)
    return list(contents)


def write_lessons(folder: PathLike) -> list[Path]:
    """Write each lesson as a Jupyter notebook."""
    source = next(each for each in _LESSON_FOLDERS if each.is_dir())
    scripts = sorted(source.glob("[0-9]*.py"))
    return write_files(folder, {f"{each.stem}.ipynb": _notebook(each) for each in scripts})


def _notebook(script: Path) -> str:
    jupytext = require("teach", "jupytext", "Writing notebooks")
    notebook = jupytext.reads(script.read_text(encoding="utf-8"), fmt="py:percent")
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}
    }
    # A script shows its figures at the end, and a notebook under each cell.
    notebook.cells = [cell for cell in notebook.cells if cell.source.strip() != "plt.show()"]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.source = _for_a_notebook(cell.source)
    return str(jupytext.writes(notebook, fmt="ipynb"))


def _for_a_notebook(code: str) -> str:
    """Show explanations as HTML, and keep a notebook from printing the Axes of a last line."""
    code = re.sub(r"(?m)^( *)print(?=\(\s*cs\.explain\()", r"\1display", code)
    statements = ast.parse(code).body
    if statements and isinstance(last := statements[-1], ast.Expr):
        draws = re.match(r"cs\.plot\.|plt\.|.*\.(set\w*|legend|plot)\(", ast.unparse(last))
        return f"{code}\nplt.show()" if draws and "plt.show()" not in code else code
    return code
