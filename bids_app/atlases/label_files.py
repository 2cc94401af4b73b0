"""The files in which atlases' authors list their labels: finding them, and reading their rows."""

import csv
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from bids_app.errors import InputError
from bids_app.io.cells import WORKBOOKS, Rows, column_key
from bids_app.io.names import Name
from bids_app.io.tables import read_rows, read_text

# The headers under which each column is found, best first.
COLUMNS = {
    "index": ("index",),
    "name": ("name", "label", "roi_name", "label_name", "region_name", "full_name", "region"),
    "network": ("network", "network_label", "network_name", "netName"),
    **{
        axis: (axis, f"{axis} (mm)", f"MNI {axis}", f"{axis} (MNI)", f"MNI {axis} (mm)")
        for axis in "xyz"
    },
    "radius": ("radius", "radius (mm)"),
    "diameter": ("diameter", "diameter (mm)"),
    "anatomy": ("anatomy",),
    "cifti_label": ("cifti_label",),
}
# In a table without `index`, one of these holds the ids if it has only numbers.
OTHER_IDS = (
    *("id", "roi_label", "roi_id", "region_id", "parcel_id", "label_id"),
    *("label", "value", "number", "no", "roi"),
)
# Where an atlas comes with several files of labels, the first of these is read.
_EXTENSIONS = (".tsv", ".xml", ".csv", ".txt", ".lut")
# Words of a file's name that do not tell which atlas it belongs to.
_GENERIC_WORDS = ("label", "labels", "names", "lut", "colorlut", "lookuptable", "dseg", "nii", "gz")
_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?\d+([.,]\d*)?([eE][+-]?\d+)?")
# The first line of a list that pandas or R saved with its rows' numbers.
_UNNAMED_INDEX = re.compile(r'\A("")?,[^,\r\n]*(?=[\r\n])')
_COLOUR_CHANNELS = (3, 4)


def find_label_file(image: Path) -> Path | None:
    """The file that names an image's labels.

    A BIDS table comes first: that of the same name, or else the most specific one that the image
    inherits. A dlabel file has names of its own, so nothing else is looked for.
    """
    file = Name.of(image)
    for stem in (file.stem, image.name.partition(".")[0]):
        if (twin := image.with_name(f"{stem}.tsv")).exists():
            return twin
    tables = [Name.of(path) for path in sorted(image.parent.glob("*_dseg.tsv"))]
    if inherited := [table for table in tables if table.pairs and table.applies_to(file)]:
        return max(inherited, key=lambda table: len(table.pairs)).path
    if image.name.endswith(".dlabel.nii"):
        return None
    return _named_alike(image) or _fsl_description(image)


def _named_alike(image: Path) -> Path | None:
    """The file whose name is the longest start of the image's: `BN_LUT.txt` for `BN_2mm.nii`."""
    neighbours = sorted(image.parent.glob("[!.]*"))
    is_only_image = sum(path.name.endswith((".nii", ".nii.gz")) for path in neighbours) == 1
    own, ranks = _words(image.name), {}
    for path in (path for path in neighbours if path.suffix.lower() in _EXTENSIONS):
        words = _words(path.stem)
        is_freesurfers = words == ["freesurfercolorlut"] and {"aseg", "wmparc"} & {*own}
        if is_freesurfers or (words == own[: len(words)] and (words or is_only_image)):
            ranks[path] = -len(words), _EXTENSIONS.index(path.suffix.lower())
    return min(ranks, key=ranks.__getitem__, default=None)


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", name.lower()) if word not in _GENERIC_WORDS]


def _fsl_description(image: Path) -> Path | None:
    """The XML file that lists the image, at any threshold. FSL keeps it in the folder above."""
    stem = re.escape(image.name.partition(".nii")[0])
    pattern = re.compile(rf"imagefile>[^<]*\b{re.sub(r'thr[0-9]+', 'thr[0-9]+', stem)}\s*[<.]")
    for path in (path for folder in image.parents[:2] for path in sorted(folder.glob("*.xml"))):
        with suppress(InputError, OSError):  # Another program's file may be unreadable.
            if pattern.search(read_text(path)):
                return path
    return None


def read_label_rows(path: Path) -> Rows:
    """A header, and below it the cells of each label by line number.

    A file without a header gets one. A list of names has no column `index`.
    """
    if path.suffix.lower() == ".xml":
        return _xml_rows(path)
    telling = [*COLUMNS["index"], *COLUMNS["radius"], *COLUMNS["z"]]
    rows = read_rows(path, telling)
    (line, first), (_, second), *_ = [*rows.items(), (0, [""]), (0, [""])]
    header = first[1:] if first[0] == "#" else first  # NumPy writes a header as a comment.
    keys = {*map(column_key, header)}
    is_comment, is_telling = first[0].startswith("#"), keys & {*map(column_key, telling)}
    if is_comment:
        has_header = bool(is_telling) and not second[0].startswith("#")
    else:
        is_known = is_telling or keys & {*map(column_key, (*COLUMNS["name"], *OTHER_IDS))}
        has_header = bool(is_known) and not _NUMBER.fullmatch(first[0])
    if has_header:
        return rows | {line: header}
    if path.suffix in WORKBOOKS:
        return _with_header(path, {line: "\t".join(cells) for line, cells in rows.items()})
    lines = enumerate(map(str.strip, _UNNAMED_INDEX.sub("", read_text(path)).splitlines()), 1)
    kept = {line: text for line, text in lines if text.strip(",;") and not text.startswith("#")}
    return _with_header(path, kept)


def _xml_rows(path: Path) -> Rows:
    """AAL's `<label><index>` and `<name>`, or FSL's `<label index="0">`, by position in the file.

    FSL numbers a probabilistic atlas's volumes from 0, and its label image has those numbers plus
    1. The coordinates in the file are voxel indices, and are not read.
    """
    try:
        root = ElementTree.fromstring(read_text(path).strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML ({error}). Download it again.") from None
    is_probabilistic = root.findtext("header/type", "").strip().lower().startswith("prob")
    rows = {0: ["index", "name"]}
    for position, label in enumerate(root.iter("label"), 1):
        index = label.get("index", label.findtext("index", "")).strip()
        if is_probabilistic and "index" in label.attrib and index.isdecimal():
            index = str(int(index) + 1)
        rows[position] = [index, (label.findtext("name") or label.text or "").strip()]
    return rows


def _with_header(path: Path, lines: dict[int, str]) -> Rows:
    """Tell the columns of a file without a header by which of them hold numbers."""
    if not lines:
        raise InputError(f"{path}: is empty. List each parcel's index and name in it.")
    lines = _join_workbench_lines(lines)
    separator = next((mark for mark in "\t;," if all(mark in t for t in lines.values())), None)
    rows = [_split(text, separator) for text in lines.values()]
    leading = [_count_numbers(row) for row in rows]
    # How many numbers all lines start with, and how many they all end with.
    before, after = min(leading), min(_count_numbers(row[::-1]) for row in rows)
    widths = {*map(len, rows)}

    def names(start: int, dropped: int) -> list[str]:
        words = (row[start : len(row) - dropped] for row in rows)
        return [(", " if separator == "," else " ").join(own).strip('"') for own in words]

    def column(position: int) -> list[str]:
        return [row[position] for row in rows]

    if before and widths == {2}:
        columns = {"index": column(0), "name": names(1, 0)}
    elif before == 3:
        columns = {"x": column(0), "y": column(1), "z": column(2), "name": names(3, 0)}
    elif (before, after) == (0, 3):
        columns = {"name": names(0, 3), "x": column(-3), "y": column(-2), "z": column(-1)}
    elif before and max(widths) > before:
        # A colour or AAL's code may follow the name, but `Area 4` ends in a number as well.
        is_code = separator or len({*names(before, after)}) == len(rows)
        dropped = after if is_code else max(n for n in (0, *_COLOUR_CHANNELS) if n <= after)
        columns = {"index": column(0), "name": names(before, dropped)}
    elif (after, widths, separator) == (1, {3}, "\t"):  # AAL for SPM has an abbreviation first.
        columns = {"name": column(1), "index": column(2)}
    elif (widths == {1} and not before) or not (any(leading) or (after and separator)):
        columns = {"name": [text.strip('",;') for text in lines.values()]}
    else:
        raise InputError(
            f"{path}: found no header, and its columns cannot be told without one. Add one, such "
            "as index and name; a table of spheres has name, x, y, z and radius. In a list without "
            "a header, start a title or a comment with #."
        )
    cells = map(list, zip(*columns.values(), strict=True))
    return {0: [*columns]} | dict(zip(lines, cells, strict=True))


def _split(text: str, separator: str | None) -> list[str]:
    """The filled cells of a line."""
    cells = next(csv.reader([text], delimiter=separator)) if separator else text.split()
    return [*filter(None, map(str.strip, cells))]


def _join_workbench_lines(lines: dict[int, str]) -> dict[int, str]:
    """Connectome Workbench has each name on a line, and its id and colour on the next."""
    named, numbers = [*lines][::2], [text.split() for text in [*lines.values()][1::2]]
    if len(named) != len(numbers) or any(_count_numbers(row) != 5 for row in numbers):
        return lines
    if any(_count_numbers(lines[line].split()) for line in named):
        return lines
    return {line: f"{row[0]}\t{lines[line]}" for line, row in zip(named, numbers, strict=True)}


def _count_numbers(cells: list[str]) -> int:
    """How many of the first cells are numbers."""
    return next((n for n, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)), len(cells))
