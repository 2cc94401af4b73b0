import os

import numpy as np
import pytest
import torch
from torch import nn
from transformers import BertConfig, BertModel

from bids_app.cli.arguments import Parser
from bids_app.errors import InputError
from bids_app.families.mbbn.published.checkpoint import import_checkpoint
from bids_app.families.mbbn.published.options import CheckpointOptions
from bids_app.models.inference import Origin
from bids_app.models.registry import load_model
from bids_app.signals.bands import BandedRun
from bids_app.signals.run import BANDS, Run
from tests.trainees import answer

PARCELS, VOLUMES = 24, 48
NAMES = [f"area {i}" for i in range(PARCELS)]
TRAINING = ("--heads", "12", "--filter", "boxcar", "--drop-volumes", "20")


def paper_model(head="norm", spatial=True):
    """The paper's modules around Hugging Face's BERT, under the names of its checkpoints."""
    torch.manual_seed(0)
    config = BertConfig(
        hidden_size=PARCELS,
        vocab_size=1,
        num_hidden_layers=3,
        intermediate_size=40,
        max_position_embeddings=VOLUMES + 1,
    )
    cls = nn.Sequential(nn.Linear(PARCELS, PARCELS), nn.LeakyReLU())
    model = nn.ModuleDict(
        {"transformer": nn.ModuleDict({"bert": BertModel(config), "cls_embedding": cls})}
    )
    for band in BANDS if spatial else ():
        qkv = nn.Linear(VOLUMES, 3 * VOLUMES, bias=False)
        model[f"{band}_spatial_attention"] = nn.ModuleDict({"qkv": qkv})
    if head == "norm":
        layers = {"linear": nn.Linear(PARCELS, 1), "norm": nn.BatchNorm1d(1)}
        model["regression_head"] = nn.ModuleDict(layers)
    elif head == "plain":
        model["regression_head"] = nn.Linear(PARCELS, 1)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.2 * torch.randn_like(tensor)
    return model.eval().requires_grad_(False)


def encode(model, bands):
    cls = model.transformer.cls_embedding(torch.full((len(bands), 1, PARCELS), 0.5))
    return model.transformer.bert(inputs_embeds=torch.cat([cls, bands], dim=1))


def attention(model, band, series):
    """By PyTorch's own multi-head attention, which also averages the heads."""
    layer = nn.MultiheadAttention(VOLUMES, 12, bias=False).requires_grad_(False)
    layer.in_proj_weight.copy_(model[f"{band}_spatial_attention"].qkv.weight)
    return layer(series.T, series.T, series.T)[1].numpy()


@pytest.fixture
def bands():
    return torch.randn(3, VOLUMES, PARCELS, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def run_import(tmp_path):
    def run(stored, *options, table=None, training=TRAINING):
        if isinstance(stored, bytes):
            (tmp_path / "model.pth").write_bytes(stored)
        else:
            torch.save(stored, tmp_path / "model.pth")
        rows = table or [f"{i}\t{name}" for i, name in enumerate(NAMES, 1)]
        (tmp_path / "labels.tsv").write_text("\n".join(["index\tname", *rows]))
        parser = Parser()
        parser.add_options(CheckpointOptions)
        paths = [tmp_path / "model.pth", tmp_path / "model", "--labels", tmp_path / "labels.tsv"]
        import_checkpoint(**vars(parser.parse_args([*paths, *training, *options])))
        return load_model(tmp_path / "model")

    return run


def infer(model, bands, order=slice(None)):
    series = bands.numpy()[..., order]
    labels = tuple(np.array(NAMES)[order])
    run = Run(series.sum(0), 2.0, labels, None, np.ones(series.shape[1], bool))
    return answer(model, BandedRun(run, (0.03, 0.08), series), Origin("01", None, None, ""))


@pytest.mark.parametrize("prefix", ["", "module."])
def test_an_imported_checkpoint_gives_the_same_outputs(run_import, bands, prefix):
    theirs = paper_model()
    weights = theirs.state_dict(prefix=prefix)
    weights[f"{prefix}transformer.bert.embeddings.position_ids"] = torch.arange(VOLUMES + 1)[None]
    stored = {
        "model_state_dict": weights,
        "optimizer_state_dict": torch.optim.AdamW(theirs.parameters()).state_dict(),
        "loss_value": np.float32(0.5),
        "AUROC": np.float64(0.8),
    }
    ours = run_import(stored, "--target", "diagnosis", "--positive", "control")
    order = np.random.default_rng(0).permutation(PARCELS)
    found = infer(ours, bands, order)

    head = theirs.regression_head
    scores = head.norm(head.linear(encode(theirs, bands).pooler_output))[:, 0].numpy()
    assert np.ptp(scores) > 0.001
    np.testing.assert_allclose([found.band_scores[band] for band in BANDS], scores, atol=1e-5)
    assert found.score == pytest.approx(scores.mean(), abs=1e-5)
    for band, series, matrix in zip(BANDS, bands, found.attention, strict=True):
        expected = attention(theirs, band, series)[np.ix_(order, order)]
        np.testing.assert_allclose(matrix, expected, atol=1e-5)
    assert (ours.card.task, ours.card.positive) == ("binary", "control")


def test_gradients_equal_those_of_hugging_face(run_import, bands):
    theirs = paper_model().requires_grad_()
    ours = run_import(theirs.state_dict()).network.temporal
    encode(theirs, bands).pooler_output.square().sum().backward()
    ours.summarise(bands).square().sum().backward()
    for layer, expected in zip(ours.layers, theirs.transformer.bert.encoder.layer, strict=True):
        torch.testing.assert_close(
            layer.expand.weight.grad, expected.intermediate.dense.weight.grad
        )
        torch.testing.assert_close(layer.key.weight.grad, expected.attention.self.key.weight.grad)


def test_a_short_run_is_padded_at_both_ends(run_import, bands):
    ours = run_import(paper_model().state_dict())
    bands[:, :4] = bands[:, -4:] = 0
    assert infer(ours, bands[:, 4:-4]).score == infer(ours, bands).score


def test_a_pretraining_checkpoint_gives_attention_and_no_score(run_import, bands):
    theirs = paper_model(head=None)
    with pytest.raises(InputError, match="only pretrained"):
        run_import(theirs.state_dict(), "--target", "sex", "--positive", "F")
    ours = run_import({"model_state_dict": theirs.state_dict()})
    found = infer(ours, bands)
    assert found.score is None and np.isfinite(found.attention).all()
    expected = encode(theirs, bands).last_hidden_state[:, 1:]
    torch.testing.assert_close(
        ours.network.temporal.reconstruct(bands), expected, atol=1e-5, rtol=0
    )


def test_vanilla_bert_with_a_continuous_target(run_import, bands):
    theirs = paper_model(head="plain", spatial=False)
    ours = run_import(theirs.state_dict(), "--target", "iq", "--target-scale", "100", "15")
    expected = theirs.regression_head(encode(theirs, bands[:1]).pooler_output).item()
    assert infer(ours, bands).score == pytest.approx(100 + 15 * expected, abs=1e-4)


def test_the_convolution_comes_before_both_modules(run_import, bands):
    theirs = paper_model()
    theirs["cnn"] = nn.Conv1d(VOLUMES, VOLUMES, 3, padding=1).requires_grad_(False)
    ours = run_import(theirs.state_dict())
    found, convolved, head = infer(ours, bands), theirs.cnn(bands), theirs.regression_head
    scores = head.norm(head.linear(encode(theirs, convolved).pooler_output))
    assert found.score == pytest.approx(scores.mean().item(), abs=1e-5)
    expected = attention(theirs, "low", convolved[1])
    np.testing.assert_allclose(found.attention[1], expected, atol=1e-5)
    assert ours.attention_measure().shaped_by_labels


@pytest.mark.parametrize(("position", "used"), [(0, "pass 8"), (2, "Boxcar"), (4, "drops 20")])
def test_what_the_weights_do_not_tell_is_required(run_import, tmp_path, position, used):
    others = TRAINING[:position] + TRAINING[position + 2 :]
    with pytest.raises(InputError, match=f"Give {TRAINING[position]} [^;]*{used}[^;]*$"):
        run_import(paper_model().state_dict(), training=others)
    assert not (tmp_path / "model").exists()


def test_a_folder_of_other_files_is_left_alone(run_import, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").write_text("another tool's")
    with pytest.raises(InputError, match="holds other files"):
        run_import(paper_model().state_dict(), "--overwrite")
    assert (tmp_path / "model" / "model.safetensors").read_text() == "another tool's"


def test_pickled_code_is_never_run(run_import, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="could run code"):
        run_import({"model_state_dict": paper_model().state_dict(), "extra": MakesFolder()})
    assert not (tmp_path / "ran").exists() and not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"regression_head.linear.bias": None}, "is missing"),
        ({"rnn.weight": torch.ones(3)}, "'rnn.weight' is not part"),
        ({"low_spatial_attention.qkv.weight": torch.ones(6, 2)}, r"has shape \[6, 2\]"),
        ({"regression_head.linear.bias": torch.tensor([torch.nan])}, "is not finite"),
        ({"transformer.bert.embeddings.position_embeddings.weight": None}, "no BERT weights"),
    ],
)
def test_other_networks_are_refused(run_import, change, message):
    with pytest.raises(InputError, match=message):
        run_import(paper_model().state_dict() | change)


@pytest.mark.parametrize("content", [b"", b"hello\n", b"<html>", b"PK\x03\x04cut off", [1, 2]])
def test_other_files_are_refused(run_import, content):
    with pytest.raises(InputError, match=r"model\.pth"):
        run_import(content)


def test_mistakes_are_named(run_import):
    weights = paper_model().state_dict()
    with pytest.raises(InputError, match="24 parcels, and the label table lists 2"):
        run_import(weights, table=["1\ta", "2\tb"])
    with pytest.raises(InputError, match="two different orders"):
        run_import(weights, table=[f"{PARCELS - i}\t{name}" for i, name in enumerate(NAMES)])
    with pytest.raises(InputError, match="together with --positive"):
        run_import(weights, "--target", "diagnosis")
    with pytest.raises(InputError, match="not with both"):
        run_import(weights, "--target", "iq", "--positive", "high", "--target-scale", 100, 15)
    with pytest.raises(InputError, match="a positive SD"):
        run_import(weights, "--target", "iq", "--target-scale", 100, 0)
    run_import(weights)
    with pytest.raises(InputError, match="--overwrite"):
        run_import(weights)
    settings = run_import(weights, "--overwrite", "--heads", "4").settings
    assert (settings["heads"], settings["knee_fit"]) == (4, "migrad")
