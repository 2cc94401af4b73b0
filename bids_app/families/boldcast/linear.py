"""Linear forecasts, pooled over people and fitted in closed form: the model's term across
parcels, and the baselines AR, VAR and DLinear."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from bids_app.families.boldcast.batches import Batch, Histories, Windows
from bids_app.models.ridge import feature_table

OWN_LAGS, CROSS_LAGS = 6, 3
# Ridge penalties for each window. The last one all but removes the term.
_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 1000.0)
_MOST_WINDOWS = 20_000
# In SDs. It stops a person whose own terms make the recursion unstable.
_LIMIT = 10.0


@dataclass(frozen=True)
class Transitions:
    """(windows, terms, parcels) `terms` of `_terms`, and the (windows, parcels) `next` step."""

    terms: Tensor
    next: Tensor

    @classmethod
    def of(cls, windows: Windows, parcels: int, total: int = _MOST_WINDOWS) -> Self:
        """Those whose next step is measured. They are kept on the CPU, in a temporary file."""
        table = torch.from_numpy(feature_table(total, (OWN_LAGS + 3) * parcels))
        table, count = table.view(total, -1, parcels), 0
        for batch in windows.batches(total, steps=1):
            terms = _terms(batch.histories.values[:, -OWN_LAGS:], batch.histories.unit())
            rows = torch.cat([terms, batch.future], dim=1)[batch.counts[:, 0].any(dim=1)]
            table[count : count + len(rows)] = rows.cpu()
            count += len(rows)
        return cls(table[:count, :-1], table[:count, -1])

    def lagged(self) -> Tensor:
        """(windows, CROSS_LAGS * parcels)."""
        return _lagged(self.terms[:, :OWN_LAGS])


class Autoregression(nn.Module):
    """The next step, iterated. For parcel p, with x the series and r the history's correlation::

        x[t+1, p] = sum_l a[l] x[t-l, p]                            if `own`
                    + b r1[p] x[t, p] + c mean_q(r[p, q] x[t, q])   if `personal`
                    + sum_l sum_q B[l, q, p] x[t-l, q]              if `cross`

    r1 is the history's autocorrelation at one step. The first line alone is AR, and the last
    alone is VAR. B is fitted by ridge regression to what the other lines leave.
    """

    own: Tensor
    cross: Tensor | None

    def __init__(self, parcels: int, own: bool, personal: bool, cross: bool) -> None:
        super().__init__()
        self.used = OWN_LAGS * own + 2 * personal
        self.register_buffer("own", torch.zeros(self.used))
        self.register_buffer("cross", torch.zeros(CROSS_LAGS * parcels, parcels) if cross else None)

    def forward(self, histories: Histories, steps: int) -> Tensor:
        """(windows, steps, parcels)."""
        recent, unit, forecast = histories.values[:, -OWN_LAGS:], histories.unit(), []
        persistence = _persistence(unit)
        for _ in range(steps):
            terms = _terms(recent, unit, persistence) if self.used > OWN_LAGS else recent
            following = self.own @ terms[:, : self.used]
            if self.cross is not None:
                following = following + _lagged(recent) @ self.cross
            forecast.append(following.float().clamp(-_LIMIT, _LIMIT) * histories.covered)
            recent = torch.cat([recent[:, 1:], forecast[-1][:, None]], dim=1)
        return torch.stack(forecast, dim=1)

    def fit(self, fitted: Transitions, held_out: Transitions) -> None:
        """The people who are `held_out` choose the penalty."""
        terms = fitted.terms[:, : self.used]
        gram = (terms @ terms.mT).sum(dim=0, dtype=torch.float64)
        products = (terms @ fitted.next[:, :, None]).sum(dim=0, dtype=torch.float64)
        coefficients = least_squares(gram, products)[:, 0].float()
        self.own.copy_(coefficients)
        if self.cross is None:
            return
        lagged, held_out_lagged = fitted.lagged(), held_out.lagged()
        residuals = fitted.next - coefficients @ terms
        held_out_residuals = held_out.next - coefficients @ held_out.terms[:, : self.used]
        eigenvalues, eigenvectors = torch.linalg.eigh((lagged.T @ lagged).double())
        along = eigenvectors.T @ (lagged.T @ residuals).double()
        ridges = (
            (
                eigenvectors @ (along / (eigenvalues[:, None] + penalty * max(len(lagged), 1)))
            ).float()
            for penalty in _PENALTIES
        )
        self.cross.copy_(
            min(
                ridges,
                key=lambda b: float((held_out_residuals - held_out_lagged @ b).square().sum()),
            )
        )


class DLinear(nn.Module):
    """One linear map from a parcel's history to its horizon (Zeng et al., 2023).

    DLinear adds a map of the moving average to a map of the rest. Their sum is one linear map,
    and least squares gives the best one.
    """

    weights: Tensor

    def __init__(self, history: int, horizon: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(horizon, history))

    def forward(self, histories: Histories) -> Tensor:
        """(windows, horizon, parcels)."""
        return self.weights @ histories.values

    def fit(self, batches: Iterable[Batch]) -> None:
        """Each step learns from the windows in which it is measured."""
        horizon, history = self.weights.shape
        grams = self.weights.new_zeros((horizon, history * history), dtype=torch.float64)
        products = torch.zeros_like(self.weights, dtype=torch.float64)
        for batch in batches:
            values = batch.histories.values
            grams += batch.counts.amax(dim=2).T @ (values @ values.mT).flatten(1)
            products += (batch.future @ values.mT).sum(dim=0)
        solved = least_squares(grams.view(horizon, history, history), products[:, :, None])
        self.weights.copy_(solved[:, :, 0])


def least_squares(gram: Tensor, products: Tensor) -> Tensor:
    """Solve (..., k, k) normal equations, with no weight on directions that hardly vary."""
    return torch.linalg.pinv(gram, rtol=1e-6, hermitian=True) @ products


def _persistence(unit: Tensor) -> Tensor:
    return (unit[:, 1:] * unit[:, :-1]).sum(dim=1, keepdim=True)


def _terms(recent: Tensor, unit: Tensor, persistence: Tensor | None = None) -> Tensor:
    """(windows, OWN_LAGS + 2, parcels): the recent steps, and the two personal terms."""
    last = recent[:, -1:]
    persistence = _persistence(unit) if persistence is None else persistence
    return torch.cat([recent, persistence * last, last @ unit.mT @ unit / unit.shape[2]], dim=1)


def _lagged(recent: Tensor) -> Tensor:
    return recent[:, -CROSS_LAGS:].flatten(1)
