"""Imports point down the list of packages, and shared code knows no model's measure."""

import ast
import re
from collections import Counter
from pathlib import Path

import bids_app

ROOT = Path(bids_app.__file__).parent
ORDER = [
    "__init__",
    "cli",
    "tools",
    "participant",
    "group",
    "families",
    "training",
    "examples",
    "features",
    "reports",
    "store",
    "inputs",
    "atlases",
    "models",
    "stats",
    "signals",
    "io",
    "options",
]
BELOW_ALL = ["measures", "references", "errors", "version"]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("bids_app."))


def test_imports_point_down():
    rank = (ORDER + BELOW_ALL).index
    upward = [
        f"{path.relative_to(ROOT)} imports {part}"
        for path in ROOT.rglob("*.py")
        for part in imported_parts(path)
        if rank(part) < rank(path.relative_to(ROOT).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_only_mbbn_itself_names_its_attention():
    """Other families may have layers of that name, but no string that is the measure's name."""
    allowed = (
        "families/mbbn/",
        "cli/",
        "features/api.py",
        "store/migrations.py",
        "store/analysis_json.py",
    )
    naming = []
    for path in (p for p in ROOT.rglob("*") if p.suffix in (".py", ".html", ".js")):
        name = path.relative_to(ROOT).as_posix()
        pattern = r"""["']attention["']|stat-attention|\bATTENTION\b"""
        if not name.startswith(("families/", "models/")):
            pattern = r"(?i)\battention\b"
        if not name.startswith(allowed) and re.search(pattern, path.read_text()):
            naming.append(name)
    assert naming == []


def test_no_public_class_name_stands_twice():
    names = Counter(
        node.name
        for path in ROOT.rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []
