import doctest

import pytest

import ringway

DOCUMENTED = [
    "BoundedLoads",
    "ConsistentHashing",
    "HashRing",
    "Hasher",
    "Node",
    "Placement",
    "Plan",
    "Store",
]


def run(text, name, names):
    test = doctest.DocTestParser().get_doctest(text.replace("```", ""), names, name, name, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


@pytest.mark.parametrize("name", [*DOCUMENTED, "Topology"])
def test_a_docstring_has_an_example_that_runs(name):
    run(getattr(ringway, name).__doc__, name, dict(vars(ringway)))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manual_runs(page, root, monkeypatch):
    monkeypatch.chdir(root)
    run((root / page).read_text(), page, {})
