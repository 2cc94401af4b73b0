from xml.etree import ElementTree

import pandas as pd

from bids_app.reports.connectome import connectome_svg


def test_names_stay_text():
    names = ['"><b>x</b>', "a & b\x01"]
    parcels = pd.DataFrame({"x": [-30, 30], "y": 0, "z": 0, "anatomy": ["Insula_L", None]}, names)
    edges = pd.DataFrame({"source": names[:1], "target": names[1:], "cohens_d": 0.5, "q": 0.01})
    svg = ElementTree.fromstring(connectome_svg(names[0], edges, parcels))
    assert svg.find(".//{*}b") is None
    assert {title.text for title in svg.iterfind(".//{*}title")} == {
        '"><b>x</b> and a & b\N{REPLACEMENT CHARACTER}: d = 0.50, q = 0.010',
        '"><b>x</b>, Insula_L, 1 edge',
        "a & b\N{REPLACEMENT CHARACTER}, 1 edge",
    }
