"""A script that reads a workbook or a MAT file in a process of its own, with limited memory.

calamine sets aside room for every cell between a sheet's corners before anyone can ask its size,
and SciPy's compiled reader trusts each type code and count. So a damaged file of a few kilobytes
could take gigabytes, or end the process. The script's input and output are pickles, which only
`binary._in_child_process` writes and reads.
"""

import importlib
import io
import math
import pickle
import sys
from typing import Any


def read_sheet(content: bytes, name: str | None) -> tuple[list[str], list[str], list[list[Any]]]:
    """Read the named sheet, or if there is none of that name, the largest visible one.

    Returns the names of all the sheets, those of this one and of its rivals, and its rows.
    """
    calamine = importlib.import_module("python_calamine")
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [each.name for each in sheets]
    visible = [each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible]
    chosen, filled = None, list[Any]()
    for candidate in [name] if name in names else visible:
        sheet = book.get_sheet_by_name(candidate, load_merged_cells=False)
        if sheet.height:
            filled.append(candidate)
        if chosen is None or sheet.height * sheet.width > chosen.height * chosen.width:
            chosen = sheet
    if chosen is None:
        raise ValueError("it has no visible worksheet")
    others = [each for each in filled if each != chosen.name]
    return names, [chosen.name, *others], chosen.to_python(skip_empty_area=False)


def read_matlab(content: bytes, most_bytes: int) -> tuple[int, dict[str, Any]]:
    """The bytes that the variables claim and, unless that is too many, the variables by name.

    A cell array of single values becomes an array of objects. Any other, and a structure, is None.
    """
    import numpy as np
    from scipy.io import loadmat, whosmat

    listing = [each for each in whosmat(io.BytesIO(content)) if not each[0].startswith("__")]
    size = 8 * sum((max if kind == "sparse" else math.prod)(shape) for _, shape, kind in listing)
    if size > most_bytes:
        return size, {}
    variables = loadmat(io.BytesIO(content), spmatrix=False)
    arrays = {name: variables.get(name) for name, _, _ in listing}
    for name, array in arrays.items():
        if getattr(array, "dtype", np.dtype("V")).kind == "V":
            arrays[name] = None
        elif array.dtype == object:
            arrays[name] = None
            if all(
                type(c) is np.ndarray and c.size <= 1 and c.dtype.kind not in "OV"
                for c in array.flat
            ):
                cells = [cell.item() if cell.size else None for cell in array.flat]
                arrays[name] = np.array(cells, object).reshape(array.shape)
    return size, arrays


def main() -> None:
    sys.path, reader, content, argument, memory = pickle.load(sys.stdin.buffer)
    if sys.platform == "linux":  # Only Linux enforces such a limit.
        import resource

        inherited, ceiling = resource.getrlimit(resource.RLIMIT_AS)
        if inherited == resource.RLIM_INFINITY or memory < inherited:
            resource.setrlimit(resource.RLIMIT_AS, (memory, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    fault = result = None
    try:
        result = globals()[reader](content, argument)
    except MemoryError:
        raise
    except Exception as error:
        fault = str(error) or type(error).__name__
    pickle.dump((fault, result), sys.stdout.buffer)


if __name__ == "__main__":
    main()
