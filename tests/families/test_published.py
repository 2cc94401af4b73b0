from dataclasses import replace

import numpy as np
import pytest
import torch
from nitime.analysis import FilterAnalyzer, SpectralAnalyzer
from nitime.timeseries import TimeSeries
from scipy import optimize, signal, stats

from bids_app.errors import InputError
from bids_app.families.mbbn.masking import Mask
from bids_app.families.mbbn.published.bands import published_knees
from bids_app.families.mbbn.published.model import Published
from bids_app.models.base import CohortShape
from bids_app.models.inference import Origin
from bids_app.models.registry import load_model, new_model, save_model
from bids_app.signals.knees import Knees
from bids_app.signals.run import Run
from tests.families.cases import Case
from tests.families.contract import check_contract
from tests.trainees import answer, prepare

# At the default learning rate, so short a training leaves all scores within rounding of each other.
CASE = Case(
    ("--set", "volumes=48", "layers=1", "feed_forward=8", "--epochs", 2, "--learning-rate", 0.03),
    measures=("attention", "attribution"),
)
PARCELS = 16
SMALL = {"volumes": 96, "layers": 2, "feed_forward": 32}
KNEES = Knees(None, None, None, None, lowest=0.01, highest=0.25, resolution=0.004)
ORIGIN = Origin("01", "rest", None, "")


def names(parcels=PARCELS):
    return tuple(f"parcel{i}" for i in range(parcels))


def make_model(parcels=PARCELS, sizes=SMALL, **settings):
    torch.manual_seed(0)
    cohort = CohortShape({names(parcels): None}, (100, 300), (2.0, 2.0), (0.05, 0.1))
    model = new_model("published", cohort, sizes | settings)
    model.card = replace(model.card, task="binary")
    return model.eval()


def make_run(volumes=140, seed=0, shared=1.0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(volumes, PARCELS)) + shared * rng.normal(size=(volumes, 1))
    series = 1000 + 10 * signal.lfilter([1], [1, -0.6], noise, axis=0)
    return Run(series.astype(np.float32), 2.0, names(), None, np.ones(volumes, bool))


def infer(model, run):
    return answer(model, prepare(model, run, KNEES, (0.03, 0.08)), ORIGIN)


@pytest.mark.parametrize(
    ("parcels", "ablation", "count"),
    [
        (360, None, 23_370_075),
        (360, "vanilla-bert", 22_280_137),
        (180, None, 11_140_695),
        (180, "bert-matched-parameters", 10_050_757),
        (180, "bert-matched-operations", 29_894_149),
    ],
)
def test_parameter_counts_are_those_of_tables_e16_and_d7(parcels, ablation, count):
    with torch.device("meta"):
        model = make_model(
            parcels, {}, **Published.ablations[ablation].settings if ablation else {}
        )
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def amplitude_spectrum(series):
    frequencies, spectrum = SpectralAnalyzer(
        TimeSeries(series.mean(axis=1, dtype=float), sampling_interval=2.0)
    ).spectrum_fourier
    return frequencies[1:], np.abs(spectrum[1:])


def lorentzian(f, a, knee):
    return a * knee**2 / (f**2 + knee**2)


def power_laws(f, low, high, a, knee, s):
    x = np.log(f / knee)
    w = np.select([x < -s, x > s], [0, 1], (1 - np.cos(np.pi * (x + s) / (2 * s))) / 2)
    return a * f ** (low * (1 - w) + high * w)


@pytest.mark.parametrize("method", ["grid", "migrad"])
@pytest.mark.parametrize("knee", [0.07, 0.09])
def test_knees_follow_the_papers_equations(method, knee):
    """The spectrum above the first knee is the paper's curve, so that its fit has one minimum."""
    f = np.fft.rfftfreq(300, 2.0)[1:]
    amplitude = np.minimum(power_laws(f, -1.2, -0.8, 10, knee, 0.25), 900)
    series = np.fft.irfft(np.append(0, amplitude))[:, None]
    bounds = [0, 0.01], [1200, 0.1]
    (_, first), _ = optimize.curve_fit(lorentzian, f, amplitude, [900, 0.05], bounds=bounds)
    assert published_knees(series, 2.0, method=method) == pytest.approx((first, knee), rel=1e-2)


@pytest.mark.parametrize("seed", range(3))
def test_no_local_minimum_fits_better_than_the_second_knee(seed):
    series = make_run(300, seed).series
    first, second = published_knees(series, 2.0)
    f, y = amplitude_spectrum(series)
    f, y = f[round(first / f[0]) :], y[round(first / f[0]) :]

    def least_error(knee, limits):
        fits = (
            optimize.least_squares(
                lambda values: power_laws(f, *values) - y,
                [-1.2, -1.2, 10, knee, width],
                bounds=([-5, -5, 1, limits[0], 0.001], [-0.01, -0.01, 30, limits[1], 1]),
                max_nfev=40,
            )
            for width in (0.002, 0.25)
        )
        return min(fit.cost for fit in fits)

    others = [least_error(knee, (first, 0.15)) for knee in np.linspace(first + 1e-3, 0.149, 5)]
    assert least_error(second, (second - 1e-3, second + 1e-3)) < 1.002 * min(others)


def test_rounding_in_the_series_moves_no_knee():
    rng = np.random.default_rng(0)
    for seed in range(8):
        series = make_run(300, seed).series.astype(float)
        rounded = series * (1 + 1e-13 * rng.normal(size=series.shape))
        assert published_knees(rounded, 2.0) == published_knees(series, 2.0)


def test_a_model_whose_card_names_no_knee_fit_keeps_migrad(tmp_path):
    model, run = make_model(), make_run()
    architecture = {k: v for k, v in model.card.architecture.items() if k != "knee_fit"}
    save_model(Published(replace(model.card, architecture=architecture)), tmp_path)
    earlier = load_model(tmp_path)
    expected = published_knees(run.series[20:116], 2.0, method="migrad")
    assert prepare(earlier, run, KNEES).cutoffs_hz == expected
    assert "MIGRAD" in earlier.methods().text and "MIGRAD" not in model.methods().text


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("volumes", "seconds"), [(32, 0.4), (32, 4.0), (400, 0.72), (116, 3.0)])
def test_knees_rise_and_stay_under_the_ceiling(scale, volumes, seconds):
    series = (make_run(volumes).series - 1000) * scale
    for ceiling in (0.07, 0.45 / seconds):
        first, second = published_knees(series, seconds, ceiling)
        assert 0 < first < second <= min(ceiling, 0.15)


def test_input_is_the_papers_window_through_nitimes_boxcar():
    run = make_run()
    banded = prepare(make_model(), run, KNEES)
    window = run.series[20:116].astype(float)
    assert banded.cutoffs_hz == published_knees(run.series[20:116], 2.0)

    def high_pass(series, cut):
        return FilterAnalyzer(
            TimeSeries(series, sampling_interval=2.0), lb=cut
        ).filtered_boxcar.data

    high = high_pass(window.T, banded.cutoffs_hz[1])
    low = high_pass(window.T - high, banded.cutoffs_hz[0])
    expected = stats.zscore([window.T - high - low, low, high], axis=2).transpose(0, 2, 1)
    np.testing.assert_allclose(banded.bands, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "theirs"), [("boxcar", "filtered_boxcar"), ("fir65", "fir")])
def test_two_bands_are_one_cut_by_the_models_own_filter(name, theirs):
    run = make_run(220)
    banded = prepare(make_model(bands=2, filter=name, volumes=200), run, KNEES, (0.03, 0.08))
    series = TimeSeries(run.series[20:].T.astype(float), sampling_interval=2.0)
    fast = getattr(FilterAnalyzer(series, lb=0.03), theirs).data
    expected = stats.zscore([series.data - fast, fast], axis=2).transpose(0, 2, 1)
    np.testing.assert_allclose(banded.bands[:2], expected, atol=1e-4)


def test_a_random_cut_into_two_bands_falls_evenly_and_stays_with_its_run():
    model = make_model(**Published.ablations["random-two-bands"].settings)
    cuts = [prepare(model, make_run(60, seed), KNEES).cutoffs_hz[0] for seed in [0, *range(150)]]
    assert cuts[0] == cuts[1]
    assert stats.kstest(cuts, stats.uniform(0.022, 0.204).cdf).pvalue > 0.01


def test_parcels_are_matched_by_name():
    model, run = make_model(), make_run()
    order = np.random.default_rng(0).permutation(PARCELS)
    shuffled = replace(run, series=run.series[:, order], labels=tuple(np.array(names())[order]))
    model.check(shuffled.labels, None)
    straight, found = infer(model, run), infer(model, shuffled)
    assert found.score == pytest.approx(straight.score, abs=1e-5)
    np.testing.assert_allclose(
        found.attention, straight.attention[:, order][:, :, order], atol=1e-6
    )


def test_another_atlas_is_refused_with_the_nearest_name():
    with pytest.raises(InputError, match=r"lacks 1 of them, such as 'parcel0'.*'Parcel_0'"):
        make_model().check(("Parcel_0", *names()[1:]), None)
    with pytest.raises(InputError, match="also has 2 others"):
        make_model().check(names(PARCELS + 2), None)


@pytest.mark.parametrize(("lost", "scored"), [(1, True), (8, False)])
def test_uncovered_parcels_are_left_out(lost, scored):
    run = make_run()
    run.series[:, :lost] = np.nan
    found = infer(make_model(), run)
    assert np.isnan(found.attention[:, :lost]).all() and np.isnan(found.attention[..., :lost]).all()
    np.testing.assert_allclose(found.attention[:, lost:, lost:].sum(-1), 1, atol=1e-5)
    assert (found.score is not None) == scored
    assert found.outside_range != scored


def test_censored_volumes_reach_no_output():
    model, run = make_model(), make_run()
    run.kept[50:55] = False
    banded = prepare(model, run, KNEES)
    spoilt = replace(banded, bands=np.where(banded.run.kept[:, None], banded.bands, 50))
    np.testing.assert_array_equal(model.attend(spoilt), model.attend(banded))
    assert model.predict(spoilt).score == model.predict(banded).score


def test_a_run_that_is_too_short_is_refused():
    with pytest.raises(InputError, match="leaves 25 usable"):
        prepare(make_model(), make_run(45), KNEES)


@pytest.mark.parametrize(
    ("settings", "scored", "attended"),
    [
        ({}, 3, [0, 1, 2]),
        ({"cuts": "random"}, 3, [0, 1, 2]),
        ({"filter": "fir65", "read_volumes": 64}, 3, [0, 1, 2]),
        ({"bands": 2}, 2, [0, 1]),
        ({"front": "convolution"}, 3, [0, 1, 2]),
        ({"layer_factor": 3}, 3, [0, 1, 2]),
        ({"only_band": "high"}, 1, []),
        ({"modules": "spatial"}, 3, [0, 1, 2]),
        ({"modules": "temporal"}, 3, []),
        ({"bands": 1, "modules": "temporal"}, 1, []),
    ],
)
def test_each_ablation_trains_every_weight_and_reloads(settings, scored, attended, tmp_path):
    model = make_model(**settings).train()
    runs = [prepare(model, make_run(volumes, volumes), KNEES) for volumes in (80, 140, 101)]
    for batch in (runs[:1], runs):
        model.task_loss(batch, torch.ones(len(batch))).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)

    save_model(model.eval(), tmp_path)
    found = answer(load_model(tmp_path), runs[0], ORIGIN)
    assert found.score == model.predict(runs[0]).score
    assert len(found.band_scores) == scored
    written = [] if found.attention is None else np.isfinite(found.attention).all(axis=(1, 2))
    assert np.flatnonzero(written).tolist() == attended


def test_the_temporal_module_alone_serves_both_levels(studies, tmp_path):
    case = Case((*CASE.training, "--set", "modules=temporal"))
    _, runs = check_contract("published", case, studies, tmp_path)
    assert [measure.name for measure in runs[0].record.measures] == ["pearsoncorrelation"]


def test_it_learns_a_planted_difference_that_holds_for_new_runs():
    model = make_model(dropout=0.1, layers=1, volumes=48)
    targets = torch.tensor([0.0, 1.0] * 24)
    runs = [
        prepare(model, make_run(68, seed, shared=2 * target), KNEES, (0.03, 0.08))
        for seed, target in enumerate(targets.tolist())
    ]
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-2)
    for _ in range(30):
        optimizer.zero_grad()
        model.task_loss(runs[:32], targets[:32]).backward()
        optimizer.step()
    scores = [model.eval().predict(run).score for run in runs[32:]]
    assert stats.mannwhitneyu(scores[1::2], scores[::2]).statistic / 64 > 0.9


def test_pretraining_loss_is_the_summed_l1_of_masked_reconstructions():
    model = make_model(spatial_weight=10.0)
    banded = prepare(model, make_run(), KNEES)
    mask = Mask(np.random.default_rng(0).random((3, PARCELS)) < 0.5, np.arange(96) // 20 % 2 == 0)
    masked = banded.bands.copy()
    masked[:, mask.volumes] = 0
    for band in range(3):
        masked[band][:, mask.parcels[band]] = 0
    with torch.no_grad():
        rebuilt = model.network.temporal.reconstruct(torch.from_numpy(masked)).numpy()
        loss = model.pretraining_loss([banded], [mask]).item()
    maps = model.attend(banded)
    spatial = -np.log(np.abs(maps - np.roll(maps, 1, axis=0)).mean(axis=(1, 2)).sum())
    assert loss == pytest.approx(3 * np.abs(rebuilt - banded.bands).mean() + 10 * spatial, rel=1e-5)


def test_attribution_is_attention_times_the_spatial_loss_gradient():
    found = infer(make_model(), make_run())
    maps = found.attention
    ahead, behind = maps - np.roll(maps, 1, axis=0), maps - np.roll(maps, -1, axis=0)
    gradient = -(np.sign(ahead) + np.sign(behind)) / np.abs(ahead).sum()
    np.testing.assert_allclose(found.attribution, maps * gradient, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"heads": 5}, "5 heads do not divide 16"),
        ({"layers": 0}, "layers is 0"),
        ({"volumes": 10**6}, "volumes is 1000000"),
        ({"read_volumes": 200}, "read_volumes is 200"),
        ({"filter": "butter"}, "Choose from"),
        ({"only_band": "low", "bands": 2}, "only_band"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_model(**settings)
