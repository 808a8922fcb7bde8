"""The rules that docs/architecture.md states for the code."""

import ast
import re
from functools import cache

from helpers import ROOT

PACKAGE = ROOT / "convexsvm"
MODULES = [file for file in sorted(PACKAGE.rglob("*.py")) if not file.match("convexsvm/__*__.py")]
# audit refits scikit-learn's models, whose warnings nothing else can silence.
MAY_CATCH_WARNINGS = {
    PACKAGE / "analysis" / "audit.py",
    PACKAGE / "analysis" / "audit_models.py",
    PACKAGE / "cli" / "main.py",
}


@cache
def nodes(file):
    return list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))


def dotted(path):
    return str(path).removesuffix(".py").replace("\\", "/").strip("/").replace("/", ".")


def imported_by(file):
    for node in nodes(file):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in node.names:
                yield from re.findall(r"^convexsvm\.([a-z].*)", start + name.name)


def test_imports_point_up_the_table():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.split("| place | job |")[1].split("\n\n")[0]
    cells = [line.split("|")[1] for line in table.strip().splitlines()]
    rows = {dotted(p): row for row, cell in enumerate(cells) for p in re.findall("`(.*?)`", cell)}

    def place(module):
        return max((name for name in rows if f"{module}.".startswith(f"{name}.")), key=len)

    places = {file: place(dotted(file.relative_to(PACKAGE))) for file in MODULES}
    assert set(places.values()) == set(rows)
    downward = [
        (file, imported)
        for file, own in places.items()
        for imported in imported_by(file)
        if rows[place(imported)] > rows[own]
    ]
    assert downward == []


def test_every_file_that_the_manual_or_a_docstring_names_exists():
    files = [*PACKAGE.rglob("*.py"), *ROOT.glob("examples/**/*.py"), *ROOT.glob("tests/**/*.py")]
    paths = [file.as_posix() for file in files]
    missing = {
        (source.name, name)
        for source in [ROOT / "docs" / "architecture.md", *MODULES]
        for name in re.findall(r"[\w/]+\.py\b", source.read_text(encoding="utf-8"))
        if not any(path.endswith(f"/{name}") for path in paths)
    }
    assert missing == set()


def test_the_library_leaves_the_warning_filters_alone():
    """The filters belong to the whole process, so `catch_warnings` is not thread-safe."""
    catching = {
        file
        for file in MODULES
        for node in nodes(file)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("catch_warnings")
    }
    assert catching == MAY_CATCH_WARNINGS


def used_by(file):
    """The names that a file imports, and those that it reads from the modules that it imports."""
    imported = {name.rpartition(".")[2]: name for name in imported_by(file)}
    yield from imported_by(file)
    for node in nodes(file):
        if isinstance(node, ast.alias) and node.asname and node.name in imported:
            imported[node.asname] = imported[node.name]
    for node in nodes(file):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in imported:
            yield f"{imported[ast.unparse(node.value)]}.{node.attr}"


def test_what_engines_and_certificates_share_has_a_docstring():
    used = {name for file in MODULES for name in used_by(file)}
    shared = {}
    for file in [*PACKAGE.glob("engines/**/*.py"), *PACKAGE.glob("certificate/**/*.py")]:
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                name = f"{dotted(file.relative_to(PACKAGE))}.{node.name}"
                if name in used:
                    shared[name] = ast.get_docstring(node)
    assert shared
    lacking = [name for name, docstring in shared.items() if not docstring]
    assert not lacking, "\n".join(lacking)
