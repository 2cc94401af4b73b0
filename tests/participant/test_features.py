"""`--features` and `--model none`, with a feature that has every kind of measure."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from bids_app.errors import InputError
from bids_app.features import base as registry
from bids_app.features.base import Feature
from bids_app.measures import Measure, Output
from bids_app.participant import run as one_run
from bids_app.references import Methods, Reference
from bids_app.store.pooling import require_alike
from bids_app.store.stored import find_stored
from tests.builders import contents, make_confounds, mbbn, only, read_tsv, write_run, write_tsv

KEYS = ("a/b", "labels", "=1+1")


@dataclass(frozen=True)
class Spread(Feature):
    power: int = 1

    def sources(self, dataset, files):
        return [dataset.root / "factor.txt"]

    def compute(self, extracted, banded, context):
        series = banded.run.series
        factor = float((context.dataset.root / "factor.txt").read_text())
        spread = factor * series.std(axis=0) ** self.power
        values = {
            "parcels": {key: number * spread for number, key in enumerate(KEYS, 1)},
            "matrix": {
                key: number * np.outer(spread, spread) for number, key in enumerate(KEYS, 1)
            },
            "series": {"first": series[:5]},
            "image": {"mean": extracted.mean_image.mean},
            "table": {"rows": pd.DataFrame({"word": ["NA", "b"], "number": [1.5, np.nan]})},
            "scalar": {"largest": spread.max()},
        }
        return [
            Output(
                Measure(f"my{kind}", kind, (*own,), f"my {kind}", "Mine.", feature="spread"), own
            )
            for kind, own in values.items()
        ]

    def methods(self, outputs):
        return Methods(
            "The spread was taken.", (Reference("Anonymous", None, "A work on spread", "A book"),)
        )


@pytest.fixture
def participant(study, monkeypatch):
    monkeypatch.setitem(registry.FEATURES, "spread", f"{__name__}:Spread")
    write_run(study.dataset)
    (study.dataset / "factor.txt").write_text("1")
    return lambda *flags: mbbn(
        study.dataset, study.output, "participant", "--atlas", study.atlas, *flags
    )


def test_every_kind_of_measure_is_stored_read_and_shown(study, participant):
    assert participant("--features", "Spread,correlation", "--model", "none") == 0
    (run,) = find_stored(study.output)
    spread = run.series().std(axis=0)
    for number, key in enumerate(KEYS, 1):
        np.testing.assert_allclose(run.values("myparcels", key), number * spread, rtol=1e-3)
        np.testing.assert_allclose(
            run.values("mymatrix", key)[0] / spread[0], number * spread, 1e-3
        )
    np.testing.assert_array_equal(run.values("myseries", "first"), run.series()[:5])
    assert run.values("myimage", "mean").mean() == pytest.approx(1000, abs=3)
    assert run.values("mytable", "rows")["word"].tolist() == ["NA", "b"]
    assert run.values("myscalar", "largest") == pytest.approx(spread.max(), rel=1e-3)
    assert list(read_tsv(only(study.output, "*myparcels_bold.tsv"))) == ["name", *KEYS[:2], "'=1+1"]
    page = (study.output / "sub-01.html").read_text()
    for text in ("My parcels", "My matrix", "My series", "My image", "My scalar", "work on spread"):
        assert text in page


def test_without_a_model_there_is_correlation_and_no_score(study, participant, tmp_path):
    assert participant() == 0
    (with_model,) = find_stored(study.output)
    assert participant("--model", "none") == 2
    study.output = tmp_path / "plain"
    assert participant("--model", "none") == 0
    (run,) = find_stored(study.output)
    assert [measure.name for measure in run.record.measures] == ["pearsoncorrelation"]
    assert run.prediction() is None
    np.testing.assert_array_equal(
        *(r.matrix("pearsoncorrelation", "low") for r in (run, with_model))
    )
    assert not re.search(r"ttention\b", (study.output / "sub-01.html").read_text())


def test_adding_a_feature_computes_only_that_and_ends_as_asking_at_once(
    study, participant, tmp_path, monkeypatch
):
    assert participant() == 0
    before = contents(study.output / "sub-01")
    with monkeypatch.context() as patch:
        patch.setattr(one_run, "analyse_run", pytest.fail)
        assert participant("--features", "spread") == participant() == 0
    added = contents(study.output / "sub-01")
    assert [name for name in before if before[name] != added[name]] == [
        "func/sub-01_task-rest_atlas-Blocks_record.json"
    ]
    study.output = tmp_path / "at-once"
    assert participant("--features", "spread") == 0
    at_once = contents(study.output / "sub-01")
    assert added.keys() == at_once.keys()
    assert all(added[name] == at_once[name] for name in added if not name.endswith(".json"))


def test_a_run_that_is_redone_keeps_its_features_and_follows_their_files(study, participant):
    assert participant("--features", "spread", "--model", "none") == 0
    first = find_stored(study.output)[0].values("myscalar", "largest")
    (study.dataset / "factor.txt").write_text("10")
    assert participant("--model", "none") == 0
    assert find_stored(study.output)[0].values("myscalar", "largest") == pytest.approx(10 * first)
    write_tsv(only(study.dataset, "*confounds*"), make_confounds(seed=3))
    assert participant("--model", "none") == 0
    assert find_stored(study.output)[0].measure("myscalar")


def test_other_settings_of_a_feature_are_neither_replaced_nor_pooled(study, participant, capsys):
    write_run(study.dataset, "sub-02_task-rest", seed=2)
    assert participant("--features", "spread", "--model", "none") == 0
    path = only(study.output / "sub-02", "*_record.json")
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"Features": {"spread": {"power": 2}}})
    )
    assert participant("--features", "spread", "--model", "none") == 2
    assert "made otherwise" in capsys.readouterr().err
    with pytest.raises(InputError, match="settings of spread"):
        require_alike(find_stored(study.output))


def test_a_misspelt_feature_is_refused(participant, capsys):
    assert participant("--features", "spred") == 2
    assert "Did you mean 'spread'?" in capsys.readouterr().err
