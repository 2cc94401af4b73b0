"""ALFF, fALFF and ReHo of any series: voxels, grayordinates or parcel means.

`regional_values` takes the series in blocks. `Spectra` denoises and transforms each block, on the
scale of a run without censoring, and `Homogeneity` gives Kendall's W from the same transform.
"""

import numpy as np
from scipy import fft, sparse

from bids_app.features.regional.description import BAND_ROWS, FASTER, MAIN, SLOWER, Bins
from bids_app.inputs.extracted import is_standardised
from bids_app.io.spilled import Series, column_blocks
from bids_app.signals.censoring import GapImputer, probe_pools, unmixing_weights
from bids_app.signals.denoise import denoise, orthonormal_basis
from bids_app.signals.spectrum import quadrature_probes

# Some weights are negative. They may take no more than this share of a band's power.
MOST_REMOVED = 0.8
_DECONVOLUTION_STEPS = 10

_BLOCK_VALUES = 2**19
_TYPICAL_SERIES = 500


def regional_values(
    series: Series,
    regressors: np.ndarray,
    kept: np.ndarray,
    bins: Bins,
    neighbours: sparse.csr_array | None = None,
) -> dict[str, np.ndarray]:
    """(locations,) float32 for each key of `bins`.

    With A_k = 2 |X_k| / volumes the amplitudes of the denoised series' Fourier transform, ALFF is
    their mean in a band, and fALFF is their sum in the band over their sum above 0 Hz.

    NaN marks a series that is constant or not finite in the kept volumes, a measure that `bins`
    leave undefined, and ReHo without neighbours.

    Parameters
    ----------
    series : (volumes, locations)
        Of any real type. It is neither changed nor copied whole.
    regressors : (volumes, k)
        Projected out over the kept volumes.
    kept : (volumes,) bool
        False where censored. The first and the last are true.
    """
    volumes, locations = series.shape
    spectra = Spectra(regressors, kept, bins.masks, _typical(series, kept))
    block = max(_BLOCK_VALUES // volumes, 1)
    homogeneity = None
    if neighbours is not None and "reho" not in bins.undefined:
        homogeneity = Homogeneity(neighbours, spectra, block)
    sums = np.empty((locations, len(bins.masks)), np.float32)
    for columns, block_series in column_blocks(series, block):
        with np.errstate(invalid="ignore", over="ignore"):
            coefficients = spectra.transform(block_series)
            coefficients[:, 0] = 0
            amplitudes = np.abs(coefficients)
            total = amplitudes.sum(axis=1)
            silent = ~np.isfinite(total) | (total == 0)
            coefficients[silent] = amplitudes[silent] = 0
            band_sums = spectra.summed_amplitudes(amplitudes)
        sums[columns] = np.where(silent[:, None], np.nan, band_sums)
        if homogeneity:
            homogeneity.add(coefficients, amplitudes)

    means = sums / np.maximum(bins.masks.sum(axis=1), 1).astype(np.float32)
    values = {
        "alff": means[:, MAIN],
        "falff": sums[:, MAIN] / sums[:, [SLOWER, MAIN, FASTER]].sum(axis=1),
        **({"reho": homogeneity.values} if homogeneity else {}),
        **dict(zip(bins.band_keys, means[:, BAND_ROWS].T, strict=True)),
    }
    defined = values.keys() - bins.undefined.keys()
    return {
        k: values[k] if k in defined else np.full(locations, np.nan, np.float32) for k in bins.keys
    }


def has_unit_variance(series: Series, kept: np.ndarray) -> bool:
    """Whether (volumes, locations) series were z-scored, judged by a block from their middle."""
    start = max(series.shape[1] - _TYPICAL_SERIES, 0) // 2
    return is_standardised(series[:, start : start + _TYPICAL_SERIES], kept)


def _typical(series: Series, kept: np.ndarray) -> np.ndarray:
    """Some series that are finite and vary, from all over; none are needed without censoring."""
    if kept.all():
        return np.empty((len(kept), 0))
    usable = np.zeros(series.shape[1], bool)
    for columns, block in column_blocks(series):
        measured = block[kept]
        highest, lowest = measured.max(axis=0), measured.min(axis=0)
        usable[columns] = np.isfinite(highest) & np.isfinite(lowest) & (highest > lowest)
    chosen = np.zeros_like(usable)
    chosen[np.flatnonzero(usable)[:: usable.sum() // _TYPICAL_SERIES + 1]] = True
    return np.hstack([block[:, chosen[columns]] for columns, block in column_blocks(series)])


class Spectra:
    """Denoises and transforms any series of one run, a block of them at a time.

    In a censored run, whatever fills the gaps mixes frequencies, and the regressors take more from
    fewer volumes. Both are linear and known, so some weighted sum of the powers that are seen is,
    on average, the power that a band would have had without censoring: see `unmixing_weights`.

    Parameters
    ----------
    regressors : (volumes, k)
    kept : (volumes,) bool
    bands : (bands, volumes // 2 + 1) bool
        Each band's frequency bins.
    typical : (volumes, some)
        Series of the run that vary. Gaps are filled as suits their mean spectrum.
    """

    def __init__(
        self, regressors: np.ndarray, kept: np.ndarray, bands: np.ndarray, typical: np.ndarray
    ) -> None:
        self.kept, self.bands = kept, bands.astype(np.float32)
        basis = orthonormal_basis(regressors[kept])
        self._basis = np.zeros((len(kept), basis.shape[1]), np.float32)
        self._basis[kept] = basis
        self._gaps: GapImputer | None = None
        self.weights: np.ndarray | None = None
        if not kept.all() and typical.size:
            typical = denoise(typical, regressors, kept)
            typical = typical - typical[kept].mean(axis=0)
            typical /= np.maximum(typical[kept].std(axis=0), np.finfo(float).tiny)
            self._gaps = GapImputer(kept, typical)
            self.weights, self._shape = self._corrections(regressors, typical)

    def transform(self, series: np.ndarray) -> np.ndarray:
        """(columns, bins) complex64 of (volumes, columns): a sine of amplitude A gives A.

        Censored volumes may hold anything.
        """
        # Taking off the first volume is exact in float32, and leaves its digits to the signal.
        centred = np.subtract(series, series[0], dtype=np.result_type(series, np.float32))
        centred = centred.astype(np.float32, copy=False)
        centred[~self.kept] = 0
        centred -= self._basis @ (self._basis.T @ centred)
        if self._gaps:
            centred = self._gaps.fill(centred)
        coefficients = fft.rfft(centred.T, axis=1)
        coefficients *= np.float32(2 / len(series))
        return coefficients

    def summed_amplitudes(self, amplitudes: np.ndarray) -> np.ndarray:
        """(columns, bands) from (columns, bins), as they would be without censoring."""
        sums = amplitudes @ self.bands.T
        if self.weights is None:
            return sums
        power = np.square(amplitudes / amplitudes.max(axis=1, keepdims=True))
        seen, unmixed, plain = power @ np.stack([self.bands, *self.weights]).mT
        unmixed = np.maximum(unmixed, (1 - MOST_REMOVED) * plain)
        return self._shape * sums * np.sqrt(unmixed / np.maximum(seen, np.finfo(np.float32).tiny))

    def _corrections(
        self, regressors: np.ndarray, typical: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(2, bands, bins) weights that undo the mixing or only rescale, and (bands,) factors.

        At equal power, an uneven spectrum has a lower mean amplitude. The factors allow for how
        censoring changes that unevenness in the run's typical spectrum.
        """
        volumes, count = len(self.kept), len(self.kept) // 2
        pool = probe_pools(count)
        probes = quadrature_probes(pool, volumes)

        def response(coefficients: np.ndarray) -> np.ndarray:
            """(bins, pools): the power that unit power in each bin of a pool gives."""
            return (np.abs(coefficients[:, 1:]) ** 2).reshape(2, -1, count).mean(axis=0).T

        uncensored = Spectra(regressors, np.ones(volumes, bool), self.bands, typical)
        whole, mixing = (response(spectra.transform(probes)) for spectra in (uncensored, self))
        power = np.mean(np.abs(self.transform(typical)[:, 1:]) ** 2, axis=0)
        power /= power.mean()
        used = self.bands.any(axis=1)
        bands = self.bands[used, 1:]
        weights = np.zeros((2, *self.bands.shape), np.float32)
        gains = bands @ whole / np.bincount(pool)
        weights[:, used, 1:] = unmixing_weights(mixing, power, gains[:, pool])

        tiny, spectrum = np.finfo(np.float32).tiny, np.ones(mixing.shape[1])
        for _ in range(_DECONVOLUTION_STEPS):  # Richardson and Lucy's, which stays positive.
            spectrum *= (power / (mixing @ spectrum + tiny)) @ mixing / (mixing.sum(axis=0) + tiny)
        wanted, seen = (
            bands @ np.sqrt(expected) / np.sqrt(bands @ expected)
            for expected in (whole @ spectrum + tiny, mixing @ spectrum + tiny)
        )
        factors = np.ones(len(self.bands), np.float32)
        factors[used] = wanted / seen
        return weights, factors


class Homogeneity:
    """Takes the locations block by block, in order, and keeps a block only while it is needed.

    For m series of n volumes, whose ranks sum to R_t in volume t,

        W = 12 sum_t (R_t - mean R)^2 / (m^2 (n^3 - n)).

    Censoring lets fast noise into the band, which lowers W where the shared signal is slow. So W
    is then multiplied by the ratio of two estimates of its Pearson counterpart: with the mixing
    undone, and without.
    """

    def __init__(self, neighbours: sparse.csr_array, spectra: Spectra, block: int) -> None:
        self.values = np.full(neighbours.shape[0], np.nan, np.float32)
        self._neighbours, self._spectra, self._block = neighbours, spectra, block
        starts = np.arange(0, len(self.values), block)
        bounds = neighbours.indptr[np.append(starts, len(self.values))]
        # For each block, the rising numbers of those that hold its neighbours.
        self._needed = [
            np.flatnonzero(np.bincount(np.append(neighbours.indices[first:last], start) // block))
            for start, first, last in zip(starts, bounds, bounds[1:], strict=False)
        ]
        self._waiting = list(range(len(starts)))
        self._held: dict[int, list[np.ndarray]] = {}
        self._added = 0

    def add(self, coefficients: np.ndarray, amplitudes: np.ndarray) -> None:
        """The next block's (locations, bins) transform and its sizes; zero without a signal."""
        spectra, band = self._spectra, self._spectra.bands[MAIN]
        total = amplitudes @ band
        usable = total > 0
        scale = np.divide(1, total, out=np.zeros_like(total), where=usable)[:, None]
        # No sum of sines is larger than the sum of their amplitudes.
        filtered = fft.irfft(coefficients * (scale * band / 2), len(spectra.kept), norm="forward")
        if not spectra.kept.all():
            filtered = np.compress(spectra.kept, filtered, axis=1)
        ranks = centred_ranks(filtered)
        ranks[~usable] = 0
        parts = [usable.astype(np.int16), ranks]
        if spectra.weights is not None:
            parts += self._standardised(filtered, coefficients * scale)
        self._held[self._added] = parts
        self._added += 1
        for number in [n for n in self._waiting if self._needed[n][-1] < self._added]:
            self._finish(number)
            self._waiting.remove(number)
        oldest = min((self._needed[number][0] for number in self._waiting), default=self._added)
        self._held = {number: held for number, held in self._held.items() if number >= oldest}

    def _standardised(self, filtered: np.ndarray, coefficients: np.ndarray) -> list[np.ndarray]:
        """The ranked series at length one; on that scale their transform, as real numbers, and
        the root of its unmixed power."""
        centred = filtered - filtered.mean(axis=1, keepdims=True)
        length = np.sqrt(np.vecdot(centred, centred) + np.finfo(np.float32).tiny)[:, None]
        transform = coefficients.view(np.float32) / length
        return [centred / length, transform, np.sqrt(self._unmixed_power(transform))]

    def _unmixed_power(self, transform: np.ndarray) -> np.ndarray:
        assert self._spectra.weights is not None
        unmixed, plain = self._spectra.weights[:, MAIN].repeat(2, axis=1) @ np.square(transform).T
        return np.maximum(unmixed, (1 - MOST_REMOVED) * plain)

    def _finish(self, number: int) -> None:
        needed = self._needed[number]
        rows = slice(number * self._block, (number + 1) * self._block)
        held = zip(*(self._held[source] for source in needed.tolist()), strict=True)
        parts = [np.concatenate(blocks) for blocks in held]
        adjacency = self._neighbours[rows]
        skipped = np.zeros(needed[-1] + 1, np.int32)
        skipped[needed] = (needed - np.arange(len(needed))) * self._block
        columns = adjacency.indices - skipped[adjacency.indices // self._block]
        near = sparse.csr_array(
            (adjacency.data, columns, adjacency.indptr), (adjacency.shape[0], len(parts[0]))
        )
        members, ranks, *censored = (near @ part for part in parts)
        defined = (self._held[number][0] > 0) & (members > 1)
        members = np.where(defined, members, np.nan)
        n, ranks = ranks.shape[1], ranks.astype(np.float32)
        spread = np.vecdot(ranks, ranks) - n * (members * ((n - 1) / 2 - n // 2)) ** 2
        concordance = 12 * spread / (members**2 * (n**3 - n))
        if censored:
            series, transform, deviation = censored
            with np.errstate(divide="ignore", invalid="ignore"):
                seen = np.vecdot(series, series) / members**2
                ratio = self._unmixed_power(transform) / deviation**2 / seen
            concordance *= np.where(seen > 0, ratio, 1)
        self.values[rows] = concordance.clip(0, 1)


def centred_ranks(series: np.ndarray) -> np.ndarray:
    """Ranks from -(n // 2) along the rows of (locations, n) values between -1 and 1.

    Sorting integers is several times as fast as `argsort`. So each value is rounded to 31 bits
    less those of its position, which rides along in the lowest; a second sort inverts the order.
    The type is the smallest that holds a sum of 27 ranks.
    """
    n = series.shape[1]
    bits, positions = (n - 1).bit_length(), np.arange(n, dtype=np.int32)
    keys = (series * np.float32(0.99 * 2**31)).astype(np.int32, order="C")
    keys &= -(1 << bits)
    keys |= positions
    keys.sort(axis=1)
    keys &= (1 << bits) - 1
    keys <<= 16
    keys |= positions
    keys.sort(axis=1)
    ranks = keys.astype(np.int16) - np.int16(n // 2)
    return ranks if 27 * (n // 2) < 2**15 else ranks.astype(np.int32)
