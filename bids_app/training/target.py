"""Matching a new cohort's column, and its levels, to what a finished model predicts."""

import logging

from bids_app.errors import InputError
from bids_app.inputs.people.phenotypes import Phenotypes, Variable
from bids_app.io.tables import column_key
from bids_app.models.folder import ModelCard

logger = logging.getLogger(__name__)


def target_for_card(
    phenotypes: Phenotypes, card: ModelCard, column: str | None, reference: str | None
) -> Variable:
    """The card's column unless another is named, with the level of low scores first."""
    if card.task is None:
        raise InputError(
            f"The model {card.name} is only pretrained, so it predicts nothing. Give it with "
            "--from in place of --model."
        )
    name = phenotypes.column(column) if column else _training_column(phenotypes, card)
    if card.task == "binary":
        return _match_levels(phenotypes, card, name, reference)
    if reference or phenotypes.is_categorical(name):
        raise InputError(
            f"The model {card.name} predicts numbers, and column '{name}' is taken as levels. "
            "Name a column of numbers with --target, and leave out --reference."
        )
    return phenotypes.outcome(name)


def is_training_target(target: Variable, card: ModelCard) -> bool:
    """Whether the target has the levels, or for numbers the name, that the model was trained on."""
    if target.levels:
        trained = [str(card.negative).casefold(), str(card.positive).casefold()]
        return [level.casefold() for level in target.levels] == trained
    return column_key(target.name) == column_key(card.target or "")


def _training_column(phenotypes: Phenotypes, card: ModelCard) -> str:
    if card.target is None:
        raise InputError(f"The model {card.name} does not name its target. Give --target.")
    try:
        return phenotypes.column(card.target)
    except InputError as error:
        raise InputError(
            f"{error} The model {card.name} predicts '{card.target}'; name the column that "
            "holds this with --target."
        ) from None


def _match_levels(
    phenotypes: Phenotypes, card: ModelCard, name: str, reference: str | None
) -> Variable:
    values = phenotypes.categories(name)
    levels = {level.casefold(): level for level in values.dropna().unique()}
    low, high = (levels.get((level or "").casefold()) for level in (card.negative, card.positive))
    others = sorted(set(levels.values()) - {low, high})
    if not (low and high) and len(levels) != 2:
        raise InputError(
            f"{phenotypes.path}: the model {card.name} tells {card.positive or 'one level'} from "
            f"{card.negative or 'another'}, and column '{name}' has {len(levels)} different "
            f"values ({', '.join(sorted(levels.values())[:6])}). Name a column with two levels "
            "with --target, or write n/a for the people to leave out."
        )
    if high and not low:
        low = others.pop()
    if low is None and reference is None:
        raise InputError(
            f"{phenotypes.path}: cannot tell which level of '{name}' ({', '.join(others)}) the "
            f"model {card.name} should give low scores, as it does {card.negative or 'to one'}. "
            "Name it with --reference."
        )
    outcome = phenotypes.outcome(name, reference or low)
    if low and outcome.levels[0] != low:
        raise InputError(
            f"--reference {reference}: the model {card.name} gives low scores to {low}. "
            "Leave out --reference."
        )
    if low and high and others:
        logger.warning("The model does not know the levels %s of '%s'.", ", ".join(others), name)
        return Variable(name, values.where(values.isin([low, high])), (low, high))
    return outcome
