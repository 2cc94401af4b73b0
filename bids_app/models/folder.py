"""A model folder: the card `model.json` beside `model.safetensors`. No PyTorch is needed."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from bids_app.errors import InputError, did_you_mean
from bids_app.io.atomic import holds_result, publishing, taking_turn, write_json

FORMAT_VERSION = 1
DEFAULT_MODEL = "portable"
NO_MODEL = "none"
CARD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
SHIPPED = Path(__file__).with_name("shipped")
# The card's fields that change what a model answers, and so enter its checksum.
_DECISIVE = ("family", "architecture", "task", "target", "positive", "target_scale", "scope")


@dataclass(frozen=True)
class ModelCard:
    """What a model is, what it expects and what it was trained on.

    Attributes
    ----------
    family : str
        The network's name in the registry.
    architecture : dict
        The family's settings: enough to build the network and prepare a run for it.
    task : "binary", "continuous" or None
        None for a model that is only pretrained: it gives its measures and no score.
    target, positive, negative : str or None
        The predicted column, and for a binary one the levels of high and low scores.
    target_scale : [mean, SD]
        Networks predict a continuous target in these units.
    threshold : float or None
        For a binary target: halfway between the two levels' mean scores among the training people
        who were held out. It serves a cohort's sensitivity and specificity, and changes no score.
    scope : dict
        The range of the training runs: `tasks`, `ages` (years) and the fewest `minutes`.
    training : dict
        The cohort in counts, the recipe and each epoch's losses. For people to read.
    performance : list of dict
        The figures of each evaluation of the recipe.
    features : list of str
        The features that the family reads, so that a job can be planned without PyTorch.
    checks_likeness : bool
        Whether a run's connectivity must resemble the training runs' for it to get a score.
    fingerprints, signatures : list of str
        Of the runs whose labels the model saw: the SHA-256 of each source file, and each scan's
        `signals.signature`. Both are sorted, so they tell nothing of ids or labels.
    public_ids : dict
        ABIDE's public ids of those people, by repetition time. The shipped model alone has them.
    saw_shipped_cohort : bool
        Whether training started from the shipped model, whose people so count as seen.
    pretraining_signatures : list of str
        The sorted signatures of the scans of everyone from whom a model without a score learned.
    memory_mb : int
        What a frozen backbone adds to the memory of a process.
    checksum : str
        SHA-256 of the weights and the settings. Computed on reading, not stored.
    """

    name: str
    family: str
    architecture: dict[str, Any]
    task: str | None = None
    target: str | None = None
    positive: str | None = None
    negative: str | None = None
    target_scale: list[float] = field(default_factory=lambda: [0.0, 1.0])
    scope: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    performance: list[dict[str, Any]] = field(default_factory=list)
    description: str | None = None
    limits: list[str] = field(default_factory=list)
    licence: str | None = None
    features: list[str] = field(default_factory=list)
    checks_likeness: bool = False
    fingerprints: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    public_ids: dict[str, list[int]] = field(default_factory=dict)
    saw_shipped_cohort: bool = False
    threshold: float | None = None
    pretraining_signatures: list[str] = field(default_factory=list)
    memory_mb: int = 0
    checksum: str = ""


def find_folder(name_or_dir: str | Path) -> Path:
    """The folder of a shipped model's name, or else the given folder."""
    shipped = {folder.name: folder for folder in SHIPPED.glob("*")}
    folder = shipped.get(str(name_or_dir), Path(name_or_dir))
    if not folder.is_dir():
        raise InputError(
            f"Model '{name_or_dir}' is neither a shipped model ({', '.join(shipped)}) nor a folder."
            f"{did_you_mean(str(name_or_dir), shipped)} Make a model folder with "
            "`mbbn-tools train` or `mbbn-tools import-checkpoint`."
        )
    for name in (CARD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder}: not a whole model folder, since {name} is missing. "
                "If its training was interrupted, run the same command again."
            )
    return folder


def read_card(name_or_dir: str | Path = DEFAULT_MODEL) -> ModelCard:
    """Read a model's card and compute its checksum."""
    folder = find_folder(name_or_dir)
    path = folder / CARD_FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path}: model format {stored['format_version']} is newer than this release "
                f"reads ({FORMAT_VERSION}). Upgrade mbbn."
            )
        card = ModelCard(**{f.name: stored[f.name] for f in fields(ModelCard) if f.name in stored})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: not a model card ({error}). Copy the model folder again."
        ) from None
    with (folder / WEIGHTS_FILE).open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    digest.update(json.dumps([getattr(card, name) for name in _DECISIVE], sort_keys=True).encode())
    return replace(card, checksum=digest.hexdigest())


def holds_model(folder: Path) -> bool:
    """A folder with another program's card or weights is refused. Other files may be there."""
    return holds_result(
        folder,
        CARD_FILE,
        "Give another folder for the model.",
        is_ours=lambda path: b'"format_version"' in path.read_bytes(),
        foreign=WEIGHTS_FILE,
    )


def write_folder(folder: Path, card: ModelCard, weights: bytes) -> None:
    """Write a model. One that `folder` holds stays until this one is whole."""
    content = {"format_version": FORMAT_VERSION, **asdict(card)}
    del content["checksum"]
    with taking_turn(folder, "model"), publishing(folder, CARD_FILE) as staging:
        (staging / WEIGHTS_FILE).write_bytes(weights)
        write_json(staging / CARD_FILE, content)
