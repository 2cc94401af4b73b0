"""`--features graph`: graph measures of a run's correlation, in each band and broadband."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.features.base import Feature, RunContext
from bids_app.features.correlation import CORRELATION
from bids_app.inputs.extracted import ExtractedRun
from bids_app.measures import Measure, Output
from bids_app.references import Methods, Reference, in_text
from bids_app.signals.bands import BandedRun
from bids_app.signals.connectivity import correlations
from bids_app.stats.graphs import mean_over_densities
from bids_app.stats.scales import fisher_z

NAME = "graph"
DENSITIES = (0.1, 0.15, 0.2, 0.25, 0.3)
_RANGE = f"{DENSITIES[0]:.0%} to {DENSITIES[-1]:.0%}"
_NO_NETWORKS = (
    "Modularity and the participation coefficient need parcels in two or more networks. Give the "
    "atlas's table the column network, or the columns x, y and z."
)

RUBINOV = Reference(
    "Rubinov M, Sporns O",
    2010,
    "Complex network measures of brain connectivity: uses and interpretations",
    "NeuroImage",
    volume="52",
    pages="1059-1069",
    doi="10.1016/j.neuroimage.2009.10.003",
)


def _keys(*quantities: str) -> tuple[str, ...]:
    return tuple(f"{quantity}_{band}" for quantity in quantities for band in CORRELATION.keys)


# The other two inherit its biases: noisier correlations give a more random graph, and a missing
# parcel changes every path and mean.
OVERALL = Measure(
    "meancorrelation",
    "scalar",
    CORRELATION.keys,
    "overall connectivity",
    "Overall connectivity is the mean of all correlations between parcels, as Fisher's z.",
    biased_by=("length", "censoring", "coverage"),
    feature=NAME,
)
GLOBAL = replace(
    OVERALL,
    name=NAME,
    keys=_keys("efficiency", "clustering", "modularity"),
    title="global graph topology",
    description="Global efficiency, the clustering coefficient and, if the atlas has networks, "
    f"their modularity are means over connected graphs of the strongest {_RANGE} of edges.",
    overall_connectivity=OVERALL.name,
)
NODAL = replace(
    GLOBAL,
    name="nodalgraph",
    kind="parcels",
    keys=_keys("strength", "participation"),
    title="nodal graph topology",
    description="Each parcel's nodal strength and, if the atlas has networks, its participation "
    f"coefficient are means over connected graphs of the strongest {_RANGE} of edges.",
    own_ending=f"stat-{NAME}_bold.tsv",
)


@dataclass(frozen=True)
class Graph(Feature):
    def compute(
        self, extracted: ExtractedRun, banded: BandedRun, context: RunContext
    ) -> list[Output]:
        return graph_outputs(correlations(banded), extracted.parcels.networks)

    def methods(self, outputs: Sequence[Output]) -> Methods:
        text = (
            "Each band's correlation matrix, and the broadband one, was thresholded to densities "
            f"of {_RANGE} in steps of {DENSITIES[1] - DENSITIES[0]:.0%}: its maximum spanning tree "
            "kept the graph connected, and the most positive correlations were added. Global "
            "efficiency and the mean clustering coefficient of the binary graphs, and each "
            "parcel's strength (the sum of its edges' correlations), were averaged over the "
            f"densities ({in_text(RUBINOV)})."
        )
        if not outputs[0].sidecar["NotComputed"]:
            text += (
                " So were the binary graphs' modularity and each parcel's participation "
                "coefficient, with the atlas's networks as the modules."
            )
        return Methods(text, (RUBINOV,))


def graph_outputs(
    matrices: Mapping[str, np.ndarray], networks: Sequence[str] | None
) -> list[Output]:
    """From (parcels, parcels) correlations by band, and each parcel's network."""
    labels = None if networks is None else np.array(networks)
    values, overall = dict[str, np.ndarray](), {}
    for band, matrix in matrices.items():
        by_quantity = mean_over_densities(matrix, labels, DENSITIES)
        values |= {f"{quantity}_{band}": mean for quantity, mean in by_quantity.items()}
        z = fisher_z(matrix[np.triu(np.isfinite(matrix), 1)])
        overall[band] = z.mean(dtype=float) if z.size else np.nan
    lacks_networks = np.isnan(values["modularity_broadband"])
    undefined = _keys("modularity", "participation") if lacks_networks else ()
    outputs = []
    for measure in (GLOBAL, NODAL):
        reasons = {key: _NO_NETWORKS for key in measure.keys if key in undefined}
        sidecar = {"Densities": DENSITIES, "NotComputed": reasons}
        outputs.append(Output(measure, {key: values[key] for key in measure.keys}, sidecar))
    return [*outputs, Output(OVERALL, overall)]
