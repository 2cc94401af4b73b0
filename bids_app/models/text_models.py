"""Pretrained text models, from a folder or from Hugging Face's cache. Only `fetch` downloads."""

import hashlib
import shlex
import shutil
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.errors import InputError
from bids_app.io.atomic import replacing, write_text

DEFAULT_ENCODER = "google-bert/bert-base-cased"
# The configuration, the tokenizer, and weights that need no unpickling.
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
# The prefix of a model's name if it was copied into the cache from a folder.
_FROM_FOLDER = "mbbn-local/folder-"
_BATCH, _MAX_TOKENS = 64, 64


def has_transformers() -> bool:
    return find_spec("transformers") is not None


def require_transformers() -> None:
    if not has_transformers():
        raise InputError("Text models need an optional package: pip install transformers.")


def fetch_text_model(name: str) -> Path:
    """Download a model into Hugging Face's cache, and check that it loads."""
    require_transformers()
    from huggingface_hub import constants, snapshot_download

    if not Path(name).is_dir():
        try:
            snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"])
        except Exception as error:  # The hub's client raises those of whatever it connects with.
            raise InputError(
                f"Cannot fetch the text model '{name}' ({_brief(error)}). Check its name on "
                "Hugging Face, that this machine has a network, and that the cache "
                f"({constants.HF_HUB_CACHE}) can be written to."
            ) from error
    load_text_model(name)
    return find_text_model(name)


def find_text_model(name_or_dir: str) -> Path:
    """The folder itself, or that of the named model in the cache."""
    require_transformers()
    from huggingface_hub import constants, try_to_load_from_cache

    if (folder := Path(name_or_dir).expanduser()).is_dir():
        return folder
    try:
        config = try_to_load_from_cache(name_or_dir, "config.json")
    except ValueError:
        raise InputError(
            f"The text model '{name_or_dir}' is neither a folder nor a name on Hugging Face. Give "
            f"a folder, or run `mbbn-tools fetch {DEFAULT_ENCODER}` and give that name."
        ) from None
    if not isinstance(config, str):
        raise InputError(
            f"The text model '{name_or_dir}' is no folder, and is not in Hugging Face's cache "
            f"({constants.HF_HUB_CACHE}). {_remedy(name_or_dir)} In a container, mount that cache."
        )
    return Path(config).parent


def cached_name(name_or_dir: str) -> str:
    """The name under which the cache holds a model, for a card that must name it without a path.

    A folder is copied into the cache, under a name that its content decides.
    """
    folder = find_text_model(name_or_dir)
    if not Path(name_or_dir).expanduser().is_dir():
        return name_or_dir
    from huggingface_hub import constants

    load_text_model(name_or_dir)
    files = sorted({path for pattern in _FILES for path in folder.glob(pattern)})
    digest = hashlib.sha1(usedforsecurity=False)
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    revision = digest.hexdigest()
    name = f"{_FROM_FOLDER}{revision[:12]}"
    home = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    if not (home / "refs" / "main").exists():
        for path in files:
            with replacing(home / "snapshots" / revision / path.name) as partial:
                shutil.copyfile(path, partial)
        write_text(home / "refs" / "main", revision)
    return name


def read_text_config(name_or_dir: str) -> Any:
    return _load("AutoConfig", name_or_dir)


def load_text_model(name_or_dir: str, **config: Any) -> tuple[Any, Any]:
    """The tokenizer, and the network without a head. No code or pickle of the model's is run.

    `config` replaces values of its configuration.
    """
    tokenizer = _load("AutoTokenizer", name_or_dir)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(
            f"The text model '{name_or_dir}' has no vocabulary. {_remedy(name_or_dir)}"
        )
    network = _load("AutoModel", name_or_dir, use_safetensors=True, dtype="float32", **config)
    return tokenizer, network.eval()


def embed_phrases(name_or_dir: str, phrases: tuple[str, ...]) -> np.ndarray:
    """(phrases, width) float32: the mean of the last layer over each phrase's tokens."""
    folder = find_text_model(name_or_dir)
    files = sorted(path for pattern in _FILES for path in folder.glob(pattern) if path.is_file())
    return _embed(name_or_dir, phrases, *((path, path.stat().st_ctime_ns) for path in files))


@lru_cache(maxsize=1)
def _embed(name_or_dir: str, phrases: tuple[str, ...], *changed_at: object) -> np.ndarray:
    """`changed_at` serves only as a part of the cache's key."""
    import torch

    tokenizer, network = load_text_model(name_or_dir)
    tokens = tokenizer(list(phrases), truncation=True, max_length=_MAX_TOKENS)["input_ids"]
    lengths = np.array([len(ids) for ids in tokens])
    embeddings = np.empty((len(phrases), network.config.hidden_size), np.float32)
    with torch.inference_mode():
        for length in np.unique(lengths):  # Phrases of one length need no padding.
            rows = np.flatnonzero(lengths == length)
            for batch in np.array_split(rows, len(rows) // _BATCH + 1):
                ids = torch.tensor([tokens[row] for row in batch])
                embeddings[batch] = network(input_ids=ids).last_hidden_state.mean(dim=1).numpy()
    return embeddings


def _load(kind: str, name_or_dir: str, **options: Any) -> Any:
    folder = find_text_model(name_or_dir)
    import transformers
    from safetensors import SafetensorError

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(
            folder, local_files_only=True, trust_remote_code=False, **options
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"The text model '{name_or_dir}' cannot be loaded ({_brief(error)}). It needs "
            f"config.json, its tokenizer's files and model.safetensors. {_remedy(name_or_dir)}"
        ) from error


def _remedy(name_or_dir: str) -> str:
    if Path(name_or_dir).expanduser().is_dir():
        return "Copy the folder again."
    if name_or_dir.startswith(_FROM_FOLDER):
        return "It came from a folder. Run `mbbn-tools fetch ./FOLDER` with a copy of that one."
    return f"Run `mbbn-tools fetch {shlex.quote(name_or_dir)}` on a machine with a network."


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
