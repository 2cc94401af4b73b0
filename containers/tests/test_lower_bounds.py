"""`make test-lower-bounds`: the working tree with the oldest dependencies that it allows.

What `constraints.txt` pins keeps that release: PyPI's older PyTorch is a CUDA build of several GB.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from bids_app.cli.demo import SYSTEMS
from containers.tests.harness import ROOT, assert_expected_files, run
from containers.tests.test_installs import ENVIRONMENT


@pytest.fixture(scope="module")
def programs():
    """The environment's `bin` folder. pip refuses bounds that do not fit together."""
    constraints = ROOT / "constraints.txt"
    pinned = {line.partition("==")[0] for line in constraints.read_text().split()}
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [line.replace(">=", "==") for line in declared if line.split(">=")[0] not in pinned]
    with tempfile.TemporaryDirectory(prefix="mbbn-test-") as name:
        run(sys.executable, "-m", "venv", name)
        wanted = [*oldest, "pytest", "hypothesis", "--editable", ROOT]
        run(Path(name, "bin/pip"), "install", "--constraint", constraints, *wanted, env=ENVIRONMENT)
        yield Path(name, "bin")


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_demo_runs(programs, tmp_path, system):
    run(programs / "mbbn-tools", "demo", "--system", system, tmp_path / "demo", env=ENVIRONMENT)
    assert_expected_files(system, tmp_path / "demo")


def test_the_cortex_figure_is_drawn(programs):
    """No demo's atlas has to be projected onto the surface."""
    tests = "tests/atlases/test_cortex.py", "tests/group/test_cortex.py"
    run(programs / "pytest", *tests, cwd=ROOT, env=ENVIRONMENT)
