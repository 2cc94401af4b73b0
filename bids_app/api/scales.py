"""`mbbn-tools composite` on a table."""

import pandas as pd

from bids_app.api.arrays import given_people
from bids_app.cohort.people_table import ID_COLUMNS
from bids_app.io.tables import find_column
from bids_app.workflows.composite import Composite, combine_scales


def composite(scales: pd.DataFrame) -> Composite:
    """One score from a table with a row for each person and a column for each scale.

    It is their first factor, and rises with the first column. NaN is missing, and a code
    such as -999 is refused. A column `participant_id` becomes the index.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> values = rng.standard_normal((400, 1)) * [2, 1, -1] + rng.standard_normal((400, 3))
    >>> found = composite(pd.DataFrame(values, columns=["motor", "attention", "planning"]))
    >>> found.loadings.round(1).tolist(), found.scores.shape, sorted(set(found.levels))
    ([0.9, 0.7, -0.7], (400,), ['high', 'low'])
    """
    table = pd.DataFrame(scales)
    if ids := find_column(table, ID_COLUMNS, "scales"):
        table = table.set_index(ids)
    people = given_people(table, "scales")
    numbers = pd.DataFrame({name: people.numbers(name).to_numpy() for name in people.cells})
    return combine_scales(numbers.set_axis(table.index).set_axis(table.columns, axis="columns"))
