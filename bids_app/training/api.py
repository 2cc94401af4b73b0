"""The commands of `mbbn-tools` that work on folders.

Their keywords go through the command's own parser, so its flags and its checks are theirs.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
from pandas.api.types import is_bool, is_list_like

from bids_app.cli.arguments import Parser
from bids_app.cli.tools import add_commands
from bids_app.errors import InputError

Paths = str | Path | Sequence[str | Path]


def train(inputs: Paths, out: str | Path, **flags: Any) -> Path:
    """Train a model of any family on the participant level's output, and return its folder.

    The keywords are the flags of `mbbn-tools train`, with `from_` for `--from`, and a dictionary
    for `set`. Without a `target`, they are those of `pretrain`.

    Examples
    --------
    >>> people = {"participants_file": "data/participants.tsv", "target": "group"}
    >>> recipe = {"family": "bnt", "set": {"width": 16}, "epochs": 1, "epoch_size": 1}
    >>> train("mbbn", "bnt-model", **people, **recipe).name
    'bnt-model'
    """
    _run("train" if flags.get("target") else "pretrain", _listed(inputs), {"out": out, **flags})
    return Path(out)


def evaluate(inputs: Paths, out: str | Path, **flags: Any) -> Path:
    """Cross-validate a recipe, or test a finished `model`, and return the results' folder.

    The keywords are the flags of `mbbn-tools evaluate`, given as for `train`.

    Examples
    --------
    >>> import pandas as pd
    >>> people = {"participants_file": "data/participants.tsv", "target": "group"}
    >>> recipe = {"family": "bnt", "set": {"width": 16}, "epochs": 1, "epoch_size": 1}
    >>> folder = evaluate("mbbn", "evaluation", **people, **recipe, folds=2, compare=["svm"])
    evaluation/report.html
    >>> {"model", "tangent", "svm"} <= set(pd.read_csv(folder / "metrics.tsv", sep="\\t")["method"])
    True
    """
    _run("evaluate", _listed(inputs), {"out": out, **flags})
    return Path(out)


def import_series(source: str | Path, out: str | Path, **flags: Any) -> Path:
    """Make a time-series dataset from a folder of loose files, and return it.

    The keywords are the flags of `mbbn-tools import-series`.

    Examples
    --------
    >>> dataset = import_series("loose", "imported", atlas="atlas-Blocks_dseg.nii.gz", tr=2)
    >>> sorted(folder.name for folder in dataset.glob("sub-*"))
    ['sub-01', 'sub-02']
    """
    _run("import-series", [source, out], flags)
    return Path(out)


def export(files: Paths, out: str | Path, **flags: Any) -> Path:
    """Write stored matrices as labelled tables into the folder `out`, and return it.

    The keywords are the flags of `mbbn-tools export`.

    Examples
    --------
    >>> folder = export("mbbn/sub-01", "tables", band="low")  # doctest: +ELLIPSIS
    tables/func/sub-01_task-rest_..._stat-pearsoncorrelation_band-low_relmat.tsv
    """
    _run("export", _listed(files), {"output_dir": out, **flags})
    return Path(out)


class _RaisingParser(Parser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _run(command: str, paths: Sequence[object], flags: Mapping[str, Any]) -> None:
    if "nprocs" in flags:
        raise InputError(
            "nprocs takes effect only as a program starts. Use torch.set_num_threads instead."
        )
    parser = add_commands(_RaisingParser()).choices[command]
    args = parser.parse_args([*map(str, paths), *_words(parser, flags)])
    args.run(args)


def _words(parser: Parser, flags: Mapping[str, Any]) -> Iterator[str]:
    for keyword, value in flags.items():
        name = keyword.removesuffix("_")
        if isinstance(value, pd.DataFrame):
            raise InputError(f"{keyword} is a table. Save it, and give the file's path.")
        value = bool(value) if is_bool(value) else value
        if isinstance(value, Mapping):
            value = [f"{key}={_setting(own)}" for key, own in value.items()]
        if value is None or (value is False and parser.get_default(name) is False):
            continue
        if isinstance(value, bool):
            yield f"--{name}" if value else f"--no-{name}"
        elif values := _listed(value):
            yield from (f"--{name}", *map(str, values))


def _setting(value: object) -> object:
    """`--set` spells truth as JSON does."""
    return str(value).lower() if is_bool(value) else value


def _listed(value: Any) -> list[object]:
    return list(value) if is_list_like(value) else [value]
