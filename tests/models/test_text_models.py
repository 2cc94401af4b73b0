import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from bids_app.errors import InputError
from bids_app.families.rtgmff.demo import write_tiny_encoder
from bids_app.models import text_models
from bids_app.models.text_models import embed_phrases, load_text_model
from tests.trainees import tools

NAME = "someone/tiny"


@pytest.fixture
def tiny(tmp_path):
    return write_tiny_encoder(tmp_path / "tiny")


def test_phrases_are_embedded_as_each_alone_would_be(tiny):
    phrases = ("low", "a higher one", "raw", "x1 y2")
    tokenizer = transformers.BertTokenizer.from_pretrained(tiny)
    network = transformers.BertModel.from_pretrained(tiny).eval()
    with torch.no_grad():
        alone = [network(**tokenizer(p, return_tensors="pt"))[0][0].mean(0) for p in phrases]
    np.testing.assert_allclose(embed_phrases(str(tiny), phrases), torch.stack(alone), atol=1e-5)
    assert not np.allclose(alone[0], alone[2], atol=1e-3)


def test_embeddings_follow_a_model_that_was_replaced(tiny):
    before = embed_phrases(str(tiny), ("low",))
    assert embed_phrases(str(tiny), ("low",)) is before
    network = transformers.BertModel.from_pretrained(tiny)
    network.encoder.layer[-1].output.LayerNorm.bias.data += 1
    network.save_pretrained(tiny)
    np.testing.assert_allclose(embed_phrases(str(tiny), ("low",)), before + 1, atol=1e-5)


def test_a_model_is_found_in_the_cache_once_it_is_fetched(tiny, tmp_path, monkeypatch, capsys):
    def download(name, **options):
        if name != NAME:
            raise OSError("404")
        root, commit = tmp_path / "hub" / "models--someone--tiny", "0" * 40
        shutil.copytree(tiny, root / "snapshots" / commit)
        (root / "refs").mkdir()
        (root / "refs" / "main").write_text(commit)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(InputError, match=f"mbbn-tools fetch {NAME}"):
        load_text_model(NAME)
    assert tools("fetch", NAME) == 0
    assert load_text_model(NAME)[1].config.hidden_size == 32
    assert tools("fetch", "someone/else") == 2
    assert "Cannot fetch the text model 'someone/else'" in capsys.readouterr().err


def test_weights_that_need_unpickling_are_not_loaded(tiny):
    torch.save(load_text_model(str(tiny))[1].state_dict(), tiny / "pytorch_model.bin")
    (tiny / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"model\.safetensors"):
        load_text_model(str(tiny))


@pytest.mark.parametrize("name", ["vocab.txt", "config.json"])
def test_a_folder_that_lacks_a_file_is_refused(tiny, name):
    (tiny / name).unlink()
    with pytest.raises(InputError, match="Copy the folder again"):
        load_text_model(str(tiny))


def test_without_the_package_the_error_names_it(tiny, monkeypatch):
    monkeypatch.setattr(text_models, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install transformers"):
        load_text_model(str(tiny))
