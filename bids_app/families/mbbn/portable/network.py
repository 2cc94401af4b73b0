"""The two modules of `portable`, neither of which depends on the atlas, the TR or the run's length.

The spatial one is an attention between parcels in each band, by filters defined in hertz. The
temporal one is a transformer for all bands, on windows defined in seconds and pooled onto anchors.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from bids_app.models.series import resampling
from bids_app.signals.bands import BandedRun, band_gains
from bids_app.signals.censoring import ImputedRun
from bids_app.signals.run import BANDS

_TILT_HZ = 0.1  # A tilt of 1 multiplies the gain by e over this span.
# The attention's parameters are scaled by this, since they must move by about 1 in the gradient
# steps that move a transformer's weights by 0.05.
_STEP_SCALE = 20.0
STEP_SECONDS = 2.0
WINDOW_STEPS = 32


class BandAttention(nn.Module):
    """A logit is the time average of two parcels' filtered signals, times a sharpness.

    Queries and keys share one zero-phase filter per band, so a logit is a learned sum of lagged
    correlations: it does not depend on where a run starts, how long it is, or its TR. Untrained,
    it is the plain correlation below `ceiling` Hz. Three numbers are learned for each band: the
    filter's `tilt` toward its faster frequencies, how much of the signal `common` to all parcels
    is taken out, and the sharpness. Freer filters gave group differences that replicated worse.
    """

    def __init__(self, ceiling: float) -> None:
        super().__init__()
        self.ceiling = ceiling
        self.tilt = nn.Parameter(torch.zeros(len(BANDS), 1, 1))
        self.log_sharpness = nn.Parameter(torch.zeros(len(BANDS), 1, 1))
        self.common = nn.Parameter(torch.zeros(len(BANDS), 1, 1))

    def signals(self, banded: BandedRun) -> Tensor:
        """(3, parcels, kept volumes): the filtered bands at unit length, zero where uncovered."""
        run, device = banded.run, self.tilt.device
        bands = torch.as_tensor(banded.bands, device=device).mT
        volumes = bands.shape[-1]
        with torch.autocast(device.type, enabled=False):
            spectrum = torch.fft.rfft(torch.cat([bands, bands.flip(-1)], -1))
            filtered = torch.fft.irfft(spectrum * self._gains(banded))
        kept = filtered[..., :volumes]
        if not run.kept.all():
            kept = kept[..., torch.as_tensor(run.kept, device=device)]
        kept = functional.normalize(kept - kept.mean(-1, keepdim=True), dim=-1)
        covered = kept.new_tensor(run.covered)[:, None]
        kept = (
            kept - _STEP_SCALE * self.common * covered * kept.sum(1, keepdim=True) / covered.sum()
        )
        return functional.normalize(kept, dim=-1)

    def similarities(self, banded: BandedRun) -> Tensor:
        """(3, parcels, parcels): the logits before their sharpness, from -1 to 1."""
        signals = self.signals(banded)
        return signals @ signals.mT

    @torch.no_grad()
    def unmixed_similarities(self, banded: BandedRun) -> Tensor:
        """`similarities` of three "fir" bands, corrected for the mixing that censoring causes.

        They need not be positive definite, so the read-out does not take them.
        """
        run = banded.run
        if run.kept.all():
            return self.similarities(banded)
        gains = band_gains(len(run.kept), run.repetition_time, banded.cutoffs_hz)
        gains *= self._gains(banded)[:, 0, :-1].cpu().numpy()
        common = _STEP_SCALE * self.common.flatten().cpu().numpy()
        return self.tilt.new_tensor(ImputedRun(run).correlations(gains, common))

    def weights(self, similarities: Tensor, visible: Tensor) -> Tensor:
        """Softmax over the (3, parcels) `visible` columns. No parcel attends to itself."""
        itself = torch.eye(similarities.shape[-1], dtype=torch.bool, device=visible.device)
        logits = similarities.float() * (_STEP_SCALE * self.log_sharpness).exp()
        return logits.masked_fill(itself | ~visible[:, None], -1e4).softmax(-1)

    def reconstruction_loss(self, banded: BandedRun, hidden: np.ndarray) -> Tensor:
        """One minus the correlation of the (3, parcels) `hidden` parcels with their reconstruction.

        Attention is taken from one half of the run and reconstructs the other, so only stable
        connectivity lowers the loss.
        """
        device = self.tilt.device
        masked = torch.as_tensor(hidden & banded.run.covered, device=device)
        visible = torch.as_tensor(~hidden & banded.run.covered, device=device)
        halves = banded.halves()
        source, other = halves if torch.rand(()) < 0.5 else halves[::-1]
        actual = torch.as_tensor(other.bands[:, other.run.kept], device=device).mT
        reconstructed = self.weights(self.similarities(source), visible) @ actual
        agreement = functional.cosine_similarity(reconstructed.float(), actual, dim=-1)
        return ((1 - agreement) * masked).sum() / masked.sum().clamp(min=1)

    def _gains(self, banded: BandedRun) -> Tensor:
        """(3, 1, volumes + 1): the learned filters, at the frequencies of the mirrored run."""
        frequencies = np.fft.rfftfreq(2 * len(banded.run.kept), banded.run.repetition_time)
        # Cuts that a user set near or above the ceiling still leave the high band its own signal.
        top = max(self.ceiling, 1.5 * banded.cutoffs_hz[1])
        passed = frequencies <= top
        # Outside its band a filter keeps the gain of the cut, so it cannot amplify another band.
        limits = np.array([0, *banded.cutoffs_hz, top])[:, None]
        inside = (np.clip(frequencies, limits[:-1], limits[1:]) - limits[:-1]) / _TILT_HZ
        gain = (_STEP_SCALE * self.tilt * self.tilt.new_tensor(inside[:, None])).exp()
        return gain * self.tilt.new_tensor(passed)


class TemporalModule(nn.Module):
    """A token is one time step of all anchors. Windows are (windows, bands, steps, anchors)."""

    def __init__(self, anchors: int, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.embed = nn.Linear(anchors, width)
        self.position = nn.Parameter(0.02 * torch.randn(WINDOW_STEPS, width))
        self.band = nn.Parameter(0.02 * torch.randn(len(BANDS), 1, width))
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, heads, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.decode = nn.Linear(width, anchors)
        self.head = nn.Linear(width, 1)

    def encode(self, windows: Tensor) -> Tensor:
        tokens = self.dropout(self.embed(windows)) + self.position + self.band[: windows.shape[1]]
        tokens = tokens.flatten(0, 1)
        for layer in self.layers:
            tokens = layer(tokens)
        return self.norm(tokens).unflatten(0, windows.shape[:2])

    def forward(self, windows: Tensor) -> Tensor:
        """(windows, bands) scores."""
        return self.head(self.encode(windows).mean(2))[..., 0]

    def reconstruction_loss(self, masked: Tensor, whole: Tensor) -> Tensor:
        """L1 between the windows and their reconstruction from the masked ones."""
        return functional.l1_loss(self.decode(self.encode(masked)).float(), whole)


def window_starts(banded: BandedRun, count: int | None) -> np.ndarray:
    """Seconds at which windows start: `count` at random, or enough to tile the run."""
    seconds = len(banded.run.kept) * banded.run.repetition_time
    length = WINDOW_STEPS * STEP_SECONDS
    last = max(seconds - length, 0)
    if count is None:
        return np.linspace(0, last, int(np.ceil(seconds / length)))
    return last * torch.rand(count).numpy()


def window_resampling(banded: BandedRun, starts: np.ndarray) -> sparse.csr_array:
    """(windows * steps, volumes) weights that put the kept volumes on the module's time step."""
    times = starts[:, None] + STEP_SECONDS * np.arange(WINDOW_STEPS)
    return resampling(banded.run, times.ravel(), STEP_SECONDS)


def on_anchors(bands: np.ndarray, in_time: sparse.csr_array, in_space: np.ndarray) -> np.ndarray:
    """(windows, 3, steps, anchors) from (3, volumes, parcels), by resampling and `pooling`."""
    tokens = np.stack([in_time @ band for band in bands]) @ in_space.T
    return tokens.reshape(len(bands), -1, WINDOW_STEPS, len(in_space)).swapaxes(0, 1)
