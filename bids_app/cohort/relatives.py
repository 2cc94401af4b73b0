"""Who is related to whom."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from bids_app.cohort.phenotypes import Phenotypes
from bids_app.io.tables import find_column

_FAMILY_COLUMNS = ("family_id", "fam_id", "rel_family_id", "family_code", "family")


def find_family_column(phenotypes: Phenotypes, tested: Collection[str]) -> str | None:
    """A column that is plainly named so. One with just yes and no is a family history."""
    name = find_column(phenotypes.cells, _FAMILY_COLUMNS, phenotypes.path)
    if name is None or name in tested:
        return None
    if phenotypes.categories(name).nunique() <= 2 and name.casefold() == "family":
        return None
    return name


def cluster_codes(persons: pd.Series, families: pd.Series | None) -> np.ndarray | None:
    """(rows,) codes of each row's family, or else person; None if no two rows share one."""
    names = "person " + persons
    if families is not None:
        of_person = families.groupby(persons).transform("first").dropna()
        names.loc[of_person.index] = "family " + of_person.astype(str)
    return pd.factorize(names)[0] if names.duplicated().any() else None
