"""Find an atlas's label file, and read it as a table of ids and names.

Atlases publish their labels as BIDS tables, as AAL's or FSL's XML, as the colour lookup tables of
FreeSurfer, ITK-SNAP, MRIcron and Connectome Workbench, or as plain lists of names. All are read
into one table, whose ids are checked against the values in the label image.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from bids_app.errors import InputError
from bids_app.io.cells import WORKBOOKS, Rows
from bids_app.io.limits import MAX_PARCELS, refuse_above
from bids_app.io.names import Name
from bids_app.io.tables import as_numbers, as_table, column_key, find_column, read_rows, read_text

# The accepted headers of each column, in order of preference.
_COLUMNS = {
    "index": ("index",),
    "name": (
        *("name", "label", "roi_name", "label_name", "region_name", "full_name", "region"),
        *("names", "labels", "regions", "rois"),
    ),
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
_OTHER_IDS = (
    *("id", "roi_label", "roi_id", "region_id", "parcel_id", "label_id"),
    *("label", "value", "number", "no", "roi"),
)
# Where an atlas comes with several files of labels, the first of these is read.
_EXTENSIONS = (".tsv", ".xml", ".csv", ".txt", ".lut")
# Words in a file name that do not identify an atlas.
_GENERIC_WORDS = ("label", "labels", "names", "lut", "colorlut", "lookuptable", "dseg", "nii", "gz")
_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?\d+([.,]\d*)?([eE][+-]?\d+)?")
# The header of a single column that pandas or R saved with its row numbers.
_UNNAMED_INDEX = re.compile(r'\A("")?,[^,\r\n]*(?=[\r\n])')
_COLOUR_CHANNELS = (3, 4)
RADIUS = "radius"
# What tools call the label 0, as `column_key` spells it.
_BACKGROUND = re.compile(
    r"|0|bg|na|nan|none|null|empty|air|clearlabel|no(label|region|data)|outside.*|.*background.*"
    r"|.*medialwall|.*un(known|classified|labell?ed|assigned|defined)"
)


def find_label_file(image: Path) -> Path | None:
    """The file that names an image's labels, or None.

    A BIDS table comes first: the one with the same name, or else the most specific one that the
    image inherits. A dlabel file contains its names, so no other format is sought for it.
    """
    file = Name.of(image)
    for stem in (file.stem, image.name.partition(".")[0]):
        if (same_name := image.with_name(f"{stem}.tsv")).exists():
            return same_name
    tables = [Name.of(path) for path in sorted(image.parent.glob("*_dseg.tsv"))]
    if inherited := [table for table in tables if table.pairs and table.applies_to(file)]:
        return max(inherited, key=lambda table: len(table.pairs)).path
    if image.name.endswith(".dlabel.nii"):
        return None
    return _find_by_prefix(image) or _find_fsl_xml(image)


def _find_by_prefix(image: Path) -> Path | None:
    """The file whose name is the longest prefix of the image's: `BN_LUT.txt` for `BN_2mm.nii`."""
    neighbours = sorted(image.parent.glob("[!.]*"))
    is_only_image = sum(path.name.endswith((".nii", ".nii.gz")) for path in neighbours) == 1
    image_words, ranks = _words(image.name), {}
    for path in (path for path in neighbours if path.suffix.lower() in _EXTENSIONS):
        words = _words(path.stem)
        is_freesurfers = words == ["freesurfercolorlut"] and {"aseg", "wmparc"} & {*image_words}
        if is_freesurfers or (words == image_words[: len(words)] and (words or is_only_image)):
            ranks[path] = -len(words), _EXTENSIONS.index(path.suffix.lower())
    return min(ranks, key=ranks.__getitem__, default=None)


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", name.lower()) if word not in _GENERIC_WORDS]


def _find_fsl_xml(image: Path) -> Path | None:
    """The XML file that lists the image, at any threshold. FSL keeps it in the folder above."""
    stem = re.escape(image.name.partition(".nii")[0])
    pattern = re.compile(rf"imagefile>[^<]*\b{re.sub(r'thr[0-9]+', 'thr[0-9]+', stem)}\s*[<.]")
    for path in (path for folder in image.parents[:2] for path in sorted(folder.glob("*.xml"))):
        with suppress(InputError, OSError):  # Another program's file may be unreadable.
            if pattern.search(read_text(path)):
                return path
    return None


def read_label_table(path: Path, labels: set[int] | None = None) -> pd.DataFrame:
    """Read a table of labels or spheres, without the background, with the keys of `_COLUMNS`.

    `labels` are the positive values in the image that the file belongs to, if there is one.
    """
    raw = as_table(path, _read_rows(path), text_columns=_COLUMNS["name"])
    table = _named_columns(path, raw, labels)
    has_coordinates = labels is None and not {"x", "y", "z", RADIUS}.isdisjoint(table)
    if "index" not in table:
        if has_coordinates:
            table["index"] = range(1, len(table) + 1)
        elif labels and "name" in table and len(raw.columns) == 1:
            table["index"] = _ids_by_order(path, table["name"], labels)
        else:
            raise InputError(
                f"{path}: found no header with a column named index. Add one, with each parcel's "
                "value in the image, or give --atlas the image beside a plain list of names. A "
                "table of spheres has name, x, y, z and radius."
            )
    ids = as_numbers(table["index"])
    refuse_cell(path, table["index"], ~ids.between(0, 2**31 - 1) | (ids % 1 != 0), "a whole number")
    table["index"] = ids.astype(int)
    if twice := [value for value, n in Counter(table["index"]).items() if n > 1]:
        raise InputError(f"{path}: the index '{twice[0]}' stands twice. Make each unique.")
    if has_coordinates and ("name" not in table or table["name"].isna().all()):
        table["name"] = [f"sphere_{number}" for number in table["index"]]
    if "name" not in table:
        raise InputError(f"{path}: has no column 'name' or 'label'. Add one with parcel names.")
    table["index"] += _index_offset(path, table, labels, has_coordinates)
    table = table[table["index"] != 0]
    if labels is not None and path.suffix != ".tsv":
        table = _only_labels_in_image(path, table, labels)
    refuse_cell(path, table["name"], table["name"].isna(), "a parcel's name")
    refuse_above(MAX_PARCELS, len(table), "parcels", path)
    if len(table) < 2:
        raise InputError(f"{path}: lists {len(table)} parcels. An atlas needs two or more.")
    return table.assign(name=unique_names(list(table["name"]), list(table["index"])))


def _named_columns(path: Path, raw: pd.DataFrame, labels: set[int] | None) -> pd.DataFrame:
    """Select the columns that are used, and rename them to the keys of `_COLUMNS`."""
    headers = {key: find_column(raw, names, path) for key, names in _COLUMNS.items()}
    if headers["x"] is None and {"R", "A", "S"} <= {*raw}:  # As in Schaefer's centroids.
        headers |= {"x": "R", "y": "A", "z": "S"}
    elif headers["x"] and not headers[RADIUS] and not find_column(raw, "g", path):
        headers[RADIUS] = find_column(raw, ("r", "r (mm)"), path)
    others = filter(None, (find_column(raw, name, path) for name in _OTHER_IDS))
    numeric = (column for column in others if as_numbers(raw[column]).notna().all())
    if not (headers["index"] or headers[RADIUS]):  # Spheres keep the order of their rows.
        headers["index"] = next(numeric, None)
    elif headers["index"] and labels and {*as_numbers(raw[headers["index"]])} - {0} != labels:
        # pandas calls its row numbers `index`, and the image's values are then in another column.
        exact = (column for column in numeric if {*as_numbers(raw[column])} - {0} == labels)
        headers["index"] = next(exact, headers["index"])
    if headers["name"] in (None, headers["index"]):
        unused = raw.columns.difference([headers["index"] or ""])
        headers["name"] = find_column(unused, (*_COLUMNS["name"], "roi"), path)
    table = pd.DataFrame({key: raw[name] for key, name in headers.items() if name}, raw.index)
    if "diameter" in table and RADIUS not in table:
        table[RADIUS] = as_numbers(table["diameter"]) / 2
    return table


def _ids_by_order(path: Path, names: pd.Series, labels: set[int]) -> list[int]:
    """Ids for a list of names, which must have one for each label, after any background."""
    background = [0] if _is_background(names).iloc[:1].any() else []
    count = len(names) - len(background)
    endings = as_numbers(names.str.extract(r" (\d+)$")[0])
    if {*endings} - {0} == labels and not endings.is_monotonic_increasing:
        raise InputError(
            f"{path}: each name ends in one of the image's labels, but not in their order. Put "
            "each parcel's value in the image before its name."
        )
    if count == len(labels):
        return background + sorted(labels)
    if count == max(labels):  # A small parcel may be lost on a coarse grid.
        return background + list(range(1, count + 1))
    raise InputError(
        f"{path}: lists {count} names, but its image has {len(labels)} "
        f"labels, from {min(labels)} to {max(labels)}. Give one name for each label, or put each "
        "parcel's value in the image before its name."
    )


def _index_offset(
    path: Path, table: pd.DataFrame, labels: set[int] | None, has_coordinates: bool
) -> int:
    """The offset (-1, 0 or 1) from a table's ids to the image's values, where 0 is background.

    A table that gives the id 0 to a parcel, as FSL's do, is shifted if it then matches the image up
    to the highest label. It is left alone if only the unshifted ids match, and is refused
    otherwise.
    """
    ids = set(table["index"])
    background = set(table["index"][_is_background(table["name"])])
    if 0 not in ids:
        return -1 if 1 in background and labels == {n - 1 for n in ids - {1}} else 0
    if 0 in background:
        return 0
    shifted = {number + 1 for number in ids}
    if labels is None:
        if has_coordinates or 1 not in ids:
            return int(has_coordinates)
    elif shifted <= labels or labels <= shifted:
        if max(shifted) == max(labels):
            return 1
    elif ids - {0} <= labels or labels <= ids:
        return 0
    line = table["index"].idxmin()
    image = f", and its image has the labels {min(labels)} to {max(labels)}" if labels else ""
    raise InputError(
        f"{path}: line {line} gives the index 0 to '{table['name'][line]}', but 0 is the "
        f"background{image}. If the table counts from 0 and the image from 1, add 1 to each index. "
        "If that row is the background, name it Background."
    )


def _is_background(names: pd.Series) -> pd.Series:
    return names.fillna("").map(lambda name: bool(_BACKGROUND.fullmatch(column_key(name))))


def _only_labels_in_image(path: Path, table: pd.DataFrame, labels: set[int]) -> pd.DataFrame:
    """Keep the image's labels of a lookup table, which may serve many images."""
    if unlisted := labels - set(table["index"]):
        raise InputError(
            f"{path}: has no name for the label {min(unlisted)} of the image beside it. Put that "
            "atlas's own list there. To analyse only some labels, list them in a .tsv table of the "
            "image's name, with the columns index and name."
        )
    return table[table["index"].isin(labels)]


def unique_names(names: Sequence[str], ids: Sequence[int]) -> list[str]:
    """Names, with the id after each that several parcels share, as in `Putamen (12)`."""
    while len(set(names)) < len(names):
        uses = Counter(names)
        pairs = zip(names, ids, strict=True)
        names = [f"{name} ({number})" if uses[name] > 1 else name for name, number in pairs]
    return list(names)


def refuse_cell(path: Path, column: pd.Series, wrong: pd.Series, expected: str) -> None:
    """Raise for the first cell of `column` that is `wrong`, naming its line."""
    if wrong.any():
        line = wrong.idxmax()
        raise InputError(
            f"{path}: line {line} has '{column[line] or ''}' under '{column.name}'. "
            f"It should be {expected}."
        )


def _read_rows(path: Path) -> Rows:
    """The cells of the header and of each label, by line number.

    A header is inferred for a file without one. A plain list of names has no column `index`.
    """
    if path.suffix.lower() == ".xml":
        return _xml_rows(path)
    key_columns = [*_COLUMNS["index"], *_COLUMNS["radius"], *_COLUMNS["z"]]
    rows = read_rows(path, key_columns)
    (line, first), (_, second), *_ = [*rows.items(), (0, [""]), (0, [""])]
    header = first[1:] if first[0] == "#" else first  # NumPy writes a header as a comment.
    keys = {*map(column_key, header)}
    is_comment, has_key_column = first[0].startswith("#"), keys & {*map(column_key, key_columns)}
    if is_comment:
        has_header = bool(has_key_column) and not second[0].startswith("#")
    else:
        is_known = has_key_column or keys & {*map(column_key, (*_COLUMNS["name"], *_OTHER_IDS))}
        has_header = bool(is_known) and not _NUMBER.fullmatch(first[0])
    if has_header:
        return rows | {line: header}
    if path.suffix in WORKBOOKS:
        return _infer_header(path, {line: "\t".join(cells) for line, cells in rows.items()})
    lines = enumerate(map(str.strip, _UNNAMED_INDEX.sub("", read_text(path)).splitlines()), 1)
    kept = {line: text for line, text in lines if text.strip(",;") and not text.startswith("#")}
    return _infer_header(path, kept)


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


def _infer_header(path: Path, lines: dict[int, str]) -> Rows:
    """Infer the columns of a file without a header from which of them are numeric."""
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
        return [(", " if separator == "," else " ").join(name).strip('"') for name in words]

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
    """The non-empty cells of a line."""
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
