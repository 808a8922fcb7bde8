"""A script that reads one sheet of a workbook, in a process of its own.

calamine sets aside room for every cell between a sheet's corners before anyone can ask its size,
and it ends the process if that fails. So a file of a few kilobytes could take gigabytes.
The script's input and output are pickles, which only `workbook.py` writes and reads.
"""

import importlib
import io
import pickle
import sys
from typing import Any


def read_sheet(content: bytes, name: str | None) -> dict[str, Any]:
    """The rows of the named sheet, or if there is none of that name, of the largest."""
    calamine = importlib.import_module("python_calamine")
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [
        each.name for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    chosen, filled = None, []
    for candidate in [name] if name in names else names:
        sheet = book.get_sheet_by_name(candidate, load_merged_cells=False)
        if sheet.height:
            filled.append(candidate)
        if chosen is None or sheet.height * sheet.width > chosen.height * chosen.width:
            chosen = sheet
    if chosen is None:
        raise ValueError("it has no worksheet")
    return {
        "names": names,
        "name": chosen.name,
        "others": [each for each in filled if each != chosen.name],
        "rows": chosen.to_python(skip_empty_area=False),
    }


def limit_memory(most_bytes: int) -> None:
    """Only Linux enforces such a limit."""
    if sys.platform == "linux":
        import resource

        inherited, ceiling = resource.getrlimit(resource.RLIMIT_AS)
        if inherited == resource.RLIM_INFINITY or most_bytes < inherited:
            resource.setrlimit(resource.RLIMIT_AS, (most_bytes, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main() -> None:
    sys.path, content, name, most_bytes = pickle.load(sys.stdin.buffer)
    limit_memory(most_bytes)
    try:
        result = read_sheet(content, name)
    except MemoryError:
        raise
    except Exception as error:
        result = {"fault": str(error)}
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main()
