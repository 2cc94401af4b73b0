import argparse
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.cli.fetch import add_commands
from bids_app.errors import InputError

IDS = {"cc200": [1, 2, 3], "ho": [10, 101]}
PHENOTYPES = """\
,Unnamed: 0,SUB_ID,SITE_ID,FILE_ID,DX_GROUP,AGE_AT_SCAN,SEX,FIQ,COMORBIDITY,func_mean_fd
0,1,50002,PITT,no_filename,1,16.77,1,103,,0.1
1,2,50003,PITT,Pitt_0050003,1,24.45,1,124,"one, two",0.32
2,3,50642,CMU,CMU_a_0050642,2,33,2,-9999,,
3,4,50643,CMU,CMU_b_0050643,2,21,1,,,0.2
"""
VOLUMES = {"Pitt_0050003": 196, "CMU_a_0050642": 236, "CMU_b_0050643": 316}


def fetch(*words):
    parser = argparse.ArgumentParser()
    add_commands(parser.add_subparsers())
    args = parser.parse_args(["fetch", *map(str, words)])
    assert args.run(args) == 0


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server on this machine with the layout of the Preprocessed Connectomes Project."""
    root = tmp_path / "served"
    (root / "Resources").mkdir(parents=True)
    (root / "Phenotypic_V1_0b_preprocessed1.csv").write_text(PHENOTYPES)
    rng = np.random.default_rng(0)
    for atlas, ids in IDS.items():
        labels = np.zeros((4, 2, 2), np.float32)
        labels[: len(ids)] = np.reshape(ids, (-1, 1, 1))
        image = nib.Nifti1Image(labels, np.diag([-3.0, 3, 3, 1]))
        image.to_filename(root / f"Resources/{atlas}_roi_atlas.nii.gz")
        folder = root / f"Outputs/cpac/nofilt_noglobal/rois_{atlas}"
        folder.mkdir(parents=True)
        for name, volumes in VOLUMES.items():
            header = "\t".join(f"#{i}" for i in ids)
            series = rng.normal(size=(volumes, len(ids)))
            path = folder / f"{name}_rois_{atlas}.1D"
            np.savetxt(path, series, "%.6f", "\t", header=header, comments="")
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}"
        yield SimpleNamespace(url=url, root=root, requests=requests)
        http.shutdown()


def series_file(root, person, atlas):
    name = f"sub-00{person}"
    return root / name / "func" / f"{name}_task-rest_atlas-{atlas}_stat-mean_timeseries.tsv"


def test_abide_is_laid_out_as_a_time_series_dataset(server, tmp_path):
    root = tmp_path / "ABIDE"
    fetch("abide", root, "--everyone", "--url", server.url)

    assert (root / "participants.tsv").read_text().splitlines() == [
        "participant_id\tdiagnosis\tage\tsex\tsite\tfiq\tmean_fd",
        "sub-0050003\tautism\t24.45\tM\tPITT\t124\t0.32",
        "sub-0050642\tcontrol\t33\tF\tCMU\tn/a\tn/a",
        "sub-0050643\tcontrol\t21\tM\tCMU\tn/a\t0.2",
    ]
    for person, seconds in {50003: 1.5, 50642: 2.0, 50643: 1.5}.items():
        for atlas in ("CC200", "HO"):
            path = series_file(root, person, atlas)
            table = pd.read_csv(path, sep="\t")
            (source,) = server.root.rglob(f"*{person}_rois_{atlas.lower()}.1D")
            np.testing.assert_allclose(table, np.loadtxt(source))
            assert list(table) == [f"{atlas}_{i}" for i in IDS[atlas.lower()]]
            assert json.loads(path.with_suffix(".json").read_text()) == {"RepetitionTime": seconds}
    parcels = pd.read_csv(root / "atlases/atlas-HO/atlas-HO_dseg.tsv", sep="\t")
    assert parcels.to_numpy().tolist() == [
        [10, "HO_10", 0, 1.5, 1.5],
        [101, "HO_101", -3, 1.5, 1.5],
    ]


def test_by_default_only_the_training_people_are_fetched(server, tmp_path, monkeypatch):
    card = SimpleNamespace(public_ids={"1.5": [50003], "2.0": [50642]})
    monkeypatch.setattr("bids_app.models.folder.read_card", lambda: card)
    monkeypatch.chdir(tmp_path)
    fetch("abide", "--url", server.url)
    assert sorted(path.name for path in tmp_path.glob("ABIDE/sub-*")) == [
        "sub-0050003",
        "sub-0050642",
    ]


def test_a_failed_download_resumes_and_keeps_earlier_people(server, tmp_path):
    root = tmp_path / "ABIDE"
    fetch("abide", root, "--participant-label", "sub-0050003", "--url", server.url)
    (source,) = server.root.rglob("*50642_rois_ho.1D")
    hidden = source.rename(tmp_path / "hidden")
    with pytest.raises(InputError, match=r"404.*goes on where it stopped"):
        fetch("abide", root, "--participant-label", "50642", "--url", server.url)
    hidden.rename(source)
    server.requests.clear()
    fetch("abide", root, "--participant-label", "50642", "--url", server.url)
    assert server.requests == [f"/{source.relative_to(server.root)}"]
    assert len(pd.read_csv(root / "participants.tsv", sep="\t")) == 2


@pytest.mark.parametrize("name", ["Phenotypic*.csv", "ho_roi_atlas.nii.gz", "Pitt*cc200.1D"])
def test_a_damaged_download_is_named(server, tmp_path, name):
    next(server.root.rglob(name)).write_text("<html>Please log in</html>")
    with pytest.raises(InputError, match="is damaged"):
        fetch("abide", tmp_path / "ABIDE", "--everyone", "--url", server.url)


def test_mistakes_are_named(server, tmp_path):
    with pytest.raises(InputError, match="holds other files"):
        fetch("abide", server.root, "--everyone", "--url", server.url)
    with pytest.raises(InputError, match="no series for id 50002"):
        fetch("abide", tmp_path / "ABIDE", "--participant-label", "50002", "--url", server.url)
    with pytest.raises(InputError, match="Did you mean 'Schaefer400'"):
        fetch("Shaefer400")


def test_schaefer_atlases_are_fetched_by_name(monkeypatch):
    asked = []
    monkeypatch.setattr("bids_app.atlases.catalogue.fetch_schaefer", asked.append)
    fetch("schaefer400", "Schaefer100")
    assert asked == ["Schaefer400", "Schaefer100"]
