from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bids_app.errors import InputError
from bids_app.signals.signature import scan_signature
from bids_app.training.metrics import beats_chance, metric_table
from bids_app.training.shortcuts import Scanning, refuse_shared_scans
from bids_app.training.splits import People
from tests.cohorts import Study, make_matrices, make_people
from tests.trainees import make_cohort, make_run

NUMBER = np.arange(24)
AFFECTED = NUMBER % 2
MOSTLY = AFFECTED * (NUMBER > 6)


@pytest.fixture
def scanning(tmp_path):
    def scan(binary=True, target=None, site=None, folder=0 * NUMBER, lacking=None, **facts):
        """Each of the records' `facts` has a value for each person."""
        samples, people = make_cohort(binary=binary)
        people.table["site"] = site if site is None else site.astype(str)
        if target is not None:
            people.table["target"] = target
        study, runs = Study.start(tmp_path, make_people()), []
        for number, label in enumerate(people.table.index):
            uncovered = lacking(number) if lacking else ()
            matrices = make_matrices(np.random.default_rng(0), 12, uncovered=uncovered)
            own = {name: np.asarray(values)[number].tolist() for name, values in facts.items()}
            own = {"kept_volumes": own.get("volumes", 150)} | own
            runs.append(study.store(f"sub-{label}_task-rest", matrices, **own))
        samples = [
            replace(sample, source=replace(sample.source, name=str(name)))
            for sample, name in zip(samples, folder, strict=True)
        ]
        return Scanning.of(people, samples, runs)

    return scan


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ({"site": AFFECTED}, "the site:"),
        ({"site": AFFECTED | (NUMBER == 0)}, "the site:"),
        ({"site": NUMBER // 8, "repetition_time": 2.0 + AFFECTED}, r"from the repetition time"),
        ({"folder": AFFECTED}, "pass band"),
        ({"site": NUMBER // 12, "repetition_time": 2 + (AFFECTED ^ NUMBER // 12)}, "together with"),
        ({"binary": False, "site": NUMBER // 8, "target": NUMBER // 8 * 1.5}, "the site:"),
        ({"voxel_size": np.outer(3 + AFFECTED, [1, 1, 1])}, "from the voxel size"),
        ({"voxel_size": np.where(AFFECTED[:, None], [3, 3, 4], [3.3] * 3)}, "from the voxel size"),
        ({"voxel_size": np.outer(2 + 2 * AFFECTED + NUMBER / 30, [1, 1, 1])}, "the voxel size"),
        ({"volumes": 200 - 80 * AFFECTED}, "the length of the runs, which explains 100%"),
        ({"kept_volumes": 148 - 38 * AFFECTED}, "censored"),
        ({"lacking": lambda n: [0, 1, 2] * (n % 2)}, "parcels are covered"),
        ({"lacking": lambda n: [n % 2]}, "parcels are covered"),
        ({"lacking": lambda n: [n // 2, 11 - n // 2] * (n % 2)}, "parcels are covered"),
    ],
)
def test_a_target_that_the_acquisition_decides_is_refused(scanning, design, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        scanning(**design).refuse_confounded("group")
    assert "covariate" not in str(refusal.value)


@pytest.mark.parametrize(
    ("design", "imbalances"),
    [
        ({"site": np.where(NUMBER < 8, 2, AFFECTED), "repetition_time": 2 + (NUMBER < 8)}, []),
        ({"binary": False, "site": NUMBER // 8}, []),
        ({"site": (site := np.where(NUMBER < 8, 0, AFFECTED)), "volumes": 120 + 80 * site}, []),
        ({"volumes": 200 + AFFECTED}, []),
        ({"volumes": 120 + 10 * NUMBER}, []),
        ({"volumes": 120 + 40 * AFFECTED + 3 * NUMBER}, ["length"]),
        ({"lacking": lambda n: [0, 1, 2] * MOSTLY[n]}, ["coverage"]),
    ],
)
def test_what_can_be_told_from_the_target_is_allowed_and_named(scanning, design, imbalances):
    found = scanning(**design)
    found.refuse_confounded("group")
    assert list(found.imbalances()) == imbalances


@pytest.mark.parametrize("effect", [0, 2])
def test_scores_beat_chance_only_by_more_than_the_scans_tell(effect):
    rng, target = np.random.default_rng(0), np.arange(200) % 2
    coverage = (rng.random(200) < 0.15 + 0.7 * target) * 1.0
    labels = [f"{number:03}" for number in range(200)]
    table = pd.DataFrame({"target": target * 1.0, "family": None, "site": None}, labels)
    people = People(table, True, pd.DataFrame({"coverage": coverage}, labels))
    scores = table.assign(
        score=4 * coverage + effect * target + rng.normal(size=200),
        participant_id=[f"sub-{label}" for label in labels],
        input="Toy",
        method="model",
        threshold=2,
    )
    metrics = metric_table(scores, people, seed=0)
    assert metrics.set_index("metric").loc["AUROC", "low"] > 0.6
    assert beats_chance(metrics, "Toy") == bool(effect)


def test_a_scan_may_come_on_two_atlases_but_not_under_two_ids():
    def signed(sample, series):
        origin = replace(sample.origin, signature=scan_signature(make_run(series)))
        return replace(sample, origin=origin)

    samples = [signed(sample, sample.read().series) for sample in make_cohort()[0]]
    resaved = (100 * samples[3].read().series[:, ::-1]).round()
    refuse_shared_scans([*samples, signed(samples[3], resaved)])
    with pytest.raises(InputError, match="two ids: 03 and 07"):
        refuse_shared_scans([*samples, signed(samples[7], resaved)])
