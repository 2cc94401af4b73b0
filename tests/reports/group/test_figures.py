"""The group level's figures, against what was planted."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bids_app.atlases.anatomy import packaged_atlas
from bids_app.atlases.catalogue import load_atlas
from bids_app.measures import Measure
from bids_app.reports.drawings.canvas import INK
from bids_app.reports.page import DOWN, UP
from tests.builders import contents, mbbn, read_tsv, write_tsv
from tests.cohorts import Study, make_matrices, make_parcels, make_people
from tests.group.studies import write_report

SIZE = Measure("size", "parcels", ("all",), "size", "How large.", feature="regional")
MARKUP = ("</text><script>x</script>", "$a^2$ & b", " ]]> ")


def analyse(study, *flags):
    assert mbbn(study.dataset, study.output, "group", "--permutations", 200, *flags) == 0
    return next(study.output.glob("group/*/report.html")).parent


def plant(folder, people, parcels, amounts, edges=0, sizes=0):
    """Each person's low band has their amount of `edges`, and their sizes that of `sizes`."""
    study, rng, count = (
        Study.start(folder, people, parcels),
        np.random.default_rng(0),
        len(parcels.ids),
    )
    for number, (label, amount) in enumerate(zip(people["participant_id"], amounts, strict=True)):
        made = {
            "pearsoncorrelation": make_matrices(rng, count, amount * edges)["pearsoncorrelation"]
        }
        outputs = [(SIZE, {"all": rng.normal(size=count) + amount * sizes})]
        study.store(f"{label}_task-rest", made, number, False, outputs)
    return study


def drawing(analysis, ending):
    (path,) = analysis.glob(f"figures/*{ending}.svg")
    return ElementTree.parse(path).getroot()


def texts(svg):
    return [element.text for element in svg.iterfind("{*}text")]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """On AAL: a star of edges around Precuneus_L, one lower edge, and three parcels' sizes."""
    parcels, people = load_atlas("AAL116").parcels, make_people(40)
    at = pd.Index(parcels.names).get_loc
    edges, sizes = np.zeros((116, 116)), np.zeros(116)
    edges[at("Precuneus_L"), :12] = 1
    edges[at("Insula_R"), at("Angular_R")] = -3
    sizes[[at("Temporal_Mid_L"), at("Cuneus_R"), at("Thalamus_R")]] = 6, -6, 6
    folder = tmp_path_factory.mktemp("planted")
    study = plant(folder, people, parcels, np.arange(40) % 2, edges, sizes)
    image = folder / "atlas_dseg.nii"
    image.symlink_to(packaged_atlas("AAL.nii"))
    write_tsv(folder / "atlas_dseg.tsv", parcels.table())
    return analyse(study, "--atlas", image, "--alpha", 0.01)


def test_each_label_leads_to_its_own_node(planted):
    svg, atlas = (
        drawing(planted, "pearsoncorrelation_desc-lowedges"),
        read_tsv(planted / "atlas_dseg.tsv").set_index("name"),
    )
    labels = [t for t in svg.iterfind("{*}text") if t.text in atlas.index and t.get("fill") == INK]
    assert {"Precuneus_L", "Insula_R", "Angular_R"} < {label.text for label in labels}
    assert {label.text for label in labels} < {
        "Precuneus_L",
        "Insula_R",
        "Angular_R",
        *atlas.index[:12],
    }
    leaders = np.vstack([lines(path) for path in svg.iterfind("{*}path[@stroke-dasharray]")])
    nodes = {}
    for label in labels:
        place = [float(label.get(axis)) for axis in "xy"]
        nodes[label.text] = leaders[np.linalg.norm(leaders[:, 2:] - place, axis=1).argmin(), :2]
    # Seen from above, right is to the right and the front is up.
    for paper, axis, sign in zip(np.transpose(list(nodes.values())), "xy", (1, -1), strict=True):
        assert sign * np.corrcoef(paper, atlas.loc[list(nodes), axis])[0, 1] > 0.9999
    (lower,) = lines(svg.find(f"{{*}}path[@stroke='{DOWN}']"))
    assert lower == pytest.approx([*nodes["Insula_R"], *nodes["Angular_R"]], abs=0.11)
    assert "higher in autism than in control" in texts(svg)


def lines(path):
    return np.array(re.findall(r"[\d.]+", path.get("d")), float).reshape(-1, 4)


def test_the_planted_hemispheres_are_painted_and_the_thalamus_is_not(planted):
    svg = drawing(planted, "size_desc-parcels")
    views = {float(t.get("x")): t.text for t in svg.iterfind("{*}text") if t.text.endswith("al")}
    painted = set()
    for path in svg.iterfind("{*}path[@stroke='#444']"):
        left = float(path.get("transform").split()[4])
        red, _, blue = bytes.fromhex(path.get("fill")[1:])
        if len(path.get("d")) > 150:  # Not a sliver on the rim.
            painted.add((views[min(x for x in views if x > left)], "up" if red > blue else "down"))
    assert painted - {("right lateral", "down")} == {
        ("left lateral", "up"),
        ("right medial", "down"),
    }
    assert any(re.fullmatch(r"Elsewhere: Thalamus_R \(\d\.\d\d\)", text) for text in texts(svg))


def test_the_component_and_the_chords_hold_the_planted_edges(planted):
    atlas = read_tsv(planted / "atlas_dseg.tsv").set_index("name")
    svg = drawing(planted, "lowcomponent1")
    assert {"Precuneus_L", *atlas.index[:12]} <= set(texts(svg))
    assert svg.find(f"{{*}}path[@stroke='{DOWN}']") is None
    counts = read_tsv(planted / "network_counts.tsv").query("band == 'low'")
    counts = counts[counts["measure"] == "pearsoncorrelation"]
    assert counts[["increases", "decreases"]].sum().tolist() == [12, 1]
    lower = counts.loc[counts["decreases"] > 0, ["source", "target"]].to_numpy().ravel()
    assert set(lower) == set(atlas.loc[["Insula_R", "Angular_R"], "network"])
    chords = drawing(planted, "pearsoncorrelation_desc-chords")
    assert len(chords.findall(f"{{*}}path[@fill='{UP}']")) == (counts["increases"] > 0).sum()
    assert len(chords.findall(f"{{*}}path[@fill='{DOWN}']")) == 1


def test_the_groups_distributions_differ_by_the_tests_estimate(planted):
    table = read_tsv(planted / "distributions.tsv")
    edge = table.query("measure == 'pearsoncorrelation' and unit == 'edge' and band == 'low'")
    assert edge[["source", "target", "group", "n"]].to_numpy().tolist() == [
        ["Insula_R", "Angular_R", group, 20] for group in ("control", "autism")
    ]
    assert edge["mean"].diff().iloc[1] == pytest.approx(-1.5, abs=0.06)
    sizes = (
        table.query("measure == 'size'").groupby("source")["mean"].agg(lambda m: m.diff().iloc[1])
    )
    tests = read_tsv(planted / "parcels.tsv").query("measure == 'size'").set_index("parcel")
    assert set(sizes.index) == {"Temporal_Mid_L", "Cuneus_R", "Thalamus_R"}
    assert sizes.to_numpy() == pytest.approx(
        tests.loc[sizes.index, "estimate"].to_numpy(), abs=1e-4
    )
    assert "Insula_R and Angular_R" in " ".join(
        texts(drawing(planted, "pearsoncorrelation_desc-distributions"))
    )


def test_every_file_is_linked_small_without_ids_and_the_same_again(planted):
    page, before = (planted / "report.html").read_text(), contents(planted / "figures")
    assert "picked for being the strongest" in page
    for caption in re.findall("<figcaption>.*?</figcaption>", page, re.DOTALL):
        file, *tables = re.findall('href="([^"#]+)"', caption)
        assert file.endswith(".svg") and tables
        assert all((planted / link).is_file() for link in (file, *tables))
    assert {*re.findall('href="figures/([^"]+)"', page)} == set(before)
    for svg in before.values():
        assert len(svg) < 200_000
        assert not re.search(rb"sub-|73000\d\d", re.sub(rb'base64,[^"]*', b"", svg))
    write_report(planted)
    assert contents(planted / "figures") == before


def test_a_null_result_draws_no_brain(tmp_path):
    analysis = analyse(
        plant(tmp_path, make_people(12), make_parcels(), np.zeros(12)), "--alpha", 1e-4
    )
    kinds = {path.stem.rpartition("desc-")[2] for path in analysis.glob("figures/*")}
    assert kinds == {"spectra", "mean", "effects"}
    page = (analysis / "report.html").read_text()
    assert "this may be noise" in page
    # Each site has four people.
    assert {"everyone", "control", "north"} & set(texts(drawing(analysis, "spectra"))) == {
        "everyone",
        "control",
    }


def test_without_coordinates_names_stay_text_and_a_tiny_group_is_not_drawn(tmp_path):
    people = make_people(24).assign(diagnosis=["control"] * 10 + [MARKUP[1]] * 10 + ["rare"] * 4)
    parcels = make_parcels()
    parcels = replace(
        parcels, names=MARKUP + parcels.names[3:], networks=("NA", "01") * 6, coordinates=None
    )
    edges = np.zeros((12, 12))
    edges[0, 1:3] = 2
    amounts = people["diagnosis"] == MARKUP[1]
    analysis = analyse(plant(tmp_path, people, parcels, amounts, edges, 9 * (np.arange(12) == 0)))
    svg = drawing(analysis, "level-a2b_stat-pearsoncorrelation_desc-lowedges")
    assert {*MARKUP[:2], " ]]>", "NA", "01", f"higher in {MARKUP[1]} than in control"} <= set(
        texts(svg)
    )
    assert "L" not in texts(svg)
    assert f"{MARKUP[0]}, all" in texts(drawing(analysis, "level-a2b_stat-size_desc-parcels"))
    shown = texts(drawing(analysis, "level-a2b_stat-size_desc-distributions"))
    assert {"under 5 people: not shown", "n = 10"} <= set(shown)
    rare = read_tsv(analysis / "distributions.tsv").query("group == 'rare'")
    assert len(rare) and rare.loc[:, "mean":].isna().all(axis=None)


def test_a_score_is_cut_into_bins_and_centroids_are_dots(tmp_path):
    people = make_people(30)
    study = plant(tmp_path, people, make_parcels(), people["age"], sizes=np.arange(12) == 4)
    analysis = analyse(study, "--contrast", "age", "--covariates", "sex")
    bins = read_tsv(analysis / "distributions.tsv").query(
        "source == 'parcel4' and unit == 'parcel'"
    )
    thirds = np.sort(people["age"]).reshape(3, 10).mean(axis=1)
    assert [float(name.split()[-1]) for name in bins["group"]] == pytest.approx(thirds, abs=0.01)
    assert bins["mean"].to_numpy() == pytest.approx(thirds, abs=1)
    assert {"parcel4", "L", "R"} <= set(texts(drawing(analysis, "size_desc-allparcels")))
    assert not (analysis / "atlas_fsaverage5.tsv").exists()
