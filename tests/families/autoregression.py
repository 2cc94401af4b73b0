"""A family that forecasts, written as another package would write it. See test_outside.py."""

from dataclasses import dataclass

import numpy as np
import torch
from markupsafe import Markup

from bids_app import Family
from bids_app.measures import Measure, Output
from bids_app.models.base import Model
from bids_app.models.recipe import Ablation, Recipe
from bids_app.references import Methods
from bids_app.signals.run import Run
from bids_app.training.evaluator import Evaluator

NEXT = Measure("next", "series", ("next",), "next volume", "The volume after the run's last.")


@dataclass(frozen=True)
class Series:
    run: Run


class Autoregression(Model[Series]):
    """The next volume is the last one times a slope that all parcels share."""

    input_type = Series
    defaults = {"shrinkage": 0.0}  # noqa: RUF012
    ablations = {"halved": Ablation({"shrinkage": 0.5})}  # noqa: RUF012
    recipe = Recipe(pretrain_epochs=40, pretrain_learning_rate=0.1, patience=0)

    def __init__(self, card):
        super().__init__(card)
        self.slope = torch.nn.Parameter(torch.zeros(()))

    @classmethod
    def configure(cls, cohort, settings):
        return settings

    def methods(self):
        return Methods("It is an autoregression of order 1.")

    def prepare(self, data):
        return Series(data.run)

    def pretraining_stages(self, data, recipe):
        def loss(rows, rng):
            series = torch.tensor(np.stack([data.runs[row].run.series for row in rows]))
            return (series[:, 1:] - self.slope * series[:, :-1]).square().mean()

        yield data.stage("slope", loss, recipe.pretrain_epochs, recipe.pretrain_learning_rate)

    def forecast(self, series):
        return (1 - self.settings["shrinkage"]) * self.slope.item() * series

    def outputs(self, prepared):
        return [Output(NEXT, {"next": self.forecast(prepared.run.series[-1:])})]


class SkillEvaluator(Evaluator):
    """Each person's skill at the next volume, beside that of repeating the last one."""

    def test(self, fold):
        rows = []
        for sample, prepared in zip(fold.tested.samples, fold.tested, strict=True):
            past, future = prepared.run.series[:-1], prepared.run.series[1:]
            forecasts = {fold.method: fold.model.forecast(past)}
            if fold.method == "model":
                forecasts["last value"] = past
            for method, forecast in forecasts.items():
                skill = 1 - np.square(future - forecast).sum() / np.square(future).sum()
                person = f"sub-{sample.origin.participant}"
                row = {"input": sample.source.name, "method": method, "participant_id": person}
                rows.append(row | {"metric": "skill", "value": float(skill)})
        return rows


def section(run):
    return Markup("<h3>The next volume of {} parcels</h3>").format(run.series().shape[1])


FAMILY = Family(Autoregression, evaluator=SkillEvaluator, sections={NEXT.name: section})
