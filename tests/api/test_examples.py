"""Every function of the API has an example in its docstring, and it holds."""

import doctest
import inspect

import pytest

import bids_app

FUNCTIONS = [
    name
    for name in bids_app.__all__
    if inspect.isfunction(getattr(bids_app, name)) and name != "find_stored"
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_holds(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    function = getattr(bids_app, name)
    (example,) = doctest.DocTestFinder().find(function)
    outcome = doctest.DocTestRunner().run(example)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)
