"""RTGMFF for a methods paragraph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bids_app.references import Methods, Reference

_JIA = Reference(
    "Jia J, Sun Y, Liu Y, Yang C, Wang C, Qin F, Peng Y, Min W",
    2025,
    "RTGMFF: enhanced fMRI-based brain disorder diagnosis via ROI-driven text generation and "
    "multimodal feature fusion",
    "arXiv:2509.03214",
    kind="misc",
)


def describe_method(settings: Mapping[str, Any]) -> Methods:
    branches = {
        "wavelets": "a Haar wavelet and selective-scan branch",
        "transformer": f"a {settings['layers']}-layer transformer",
    }
    sentences = [
        "It is a reimplementation of RTGMFF (Jia et al., 2025). Each parcel's ALFF, fALFF and "
        "ReHo, as far as known, were scaled within the run, standardised against the training "
        "cohort, painted on a fixed 2D layout and read by "
        + " and ".join(text for name, text in branches.items() if settings[name])
        + "."
    ]
    if settings["text"]:
        text_model = Path(settings["text_model"])
        sentences.append(
            "Each parcel's ALFF also became a phrase, embedded by the frozen text model "
            f"{text_model.name if text_model.is_absolute() else settings['text_model']}."
        )
        if settings["centre_regions"]:
            sentences.append(
                "Unlike in the paper, each parcel's mean embedding was subtracted, which removes "
                "its name."
            )
        if offset := settings["cosine_offset"]:
            sentences.append(
                f"Before the cosine of the alignment loss was taken, {offset:g} was added to every "
                "element of both embeddings, which makes that loss weaker than the paper's."
            )
    if settings["film"]:
        sentences.append("Age and sex, where known, modulated the features (FiLM).")
    return Methods(" ".join(sentences), (_JIA,))
