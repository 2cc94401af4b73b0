"""`make test-installs`: the demos as users get them, from the last commit and outside the clone.

Each install has a new virtual environment, which pip fills from its usual index.
"""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from bids_app.cli.demo import SYSTEMS
from containers.tests.harness import ROOT, assert_expected_files, run
from tests.validator import assert_valid_bids

ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
# Compiling every module of PyTorch and SciPy takes longer than the demos that import a few.
ENVIRONMENT["PIP_COMPILE"] = "0"


@pytest.fixture
def folder():
    """Unlike pytest's own, it is removed: an environment takes over a gigabyte."""
    with tempfile.TemporaryDirectory(prefix="mbbn-test-") as name:
        yield Path(name)


@pytest.fixture(scope="module", params=["wheel with the text extra", "git URL without extras"])
def installed(request):
    """The environment's `bin` folder. The clone that it came from is gone."""
    with tempfile.TemporaryDirectory(prefix="mbbn-test-") as name:
        programs = Path(name) / "bin"
        run(sys.executable, "-m", "venv", name)
        with tempfile.TemporaryDirectory(prefix="mbbn-test-") as clone:
            run("git", "clone", ROOT, clone)
            wanted = f"git+file://{clone}"
            if request.param.startswith("wheel"):
                run(programs / "pip", "wheel", "--no-deps", ".", cwd=clone, env=ENVIRONMENT)
                wanted = f"{next(Path(clone).glob('mbbn-*.whl'))}[text]"
            pins = f"--constraint={clone}/constraints.txt"
            run(programs / "pip", "install", pins, wanted, cwd=name, env=ENVIRONMENT)
        yield programs


def test_the_install_holds_every_file_of_the_package(installed):
    (packages,) = installed.parent.glob("lib/python*/site-packages")
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD", "bids_app", cwd=ROOT).stdout
    assert [name for name in tracked.splitlines() if not (packages / name).exists()] == []


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_demo_runs(installed, folder, system):
    done = run(installed / "mbbn-tools", "demo", "--system", system, cwd=folder, env=ENVIRONMENT)
    assert_expected_files(system, folder / "mbbn-demo")
    for output in folder.glob("mbbn-demo/*mbbn"):
        assert_valid_bids(output)
    assert (folder / done.stdout.splitlines()[-1]).is_file()
    assert "Warning:" not in done.stdout  # Python's, from a library.


def test_make_demo_does_all_its_set_up_in_a_fresh_clone(folder):
    run("git", "clone", ROOT, folder)
    run(
        "make",
        "demo",
        f"PYTHON={Path(sys.base_prefix, 'bin/python3')}",
        cwd=folder,
        env=ENVIRONMENT,
    )
    assert_expected_files("mbbn", folder / "mbbn-demo")
    assert run("git", "status", "--porcelain", cwd=folder).stdout == ""
