"""The public names. The list may gain lines, and never lose one."""

import inspect
from pathlib import Path

import ringway
import ringway.monkey


def test_the_public_names_are_as_listed():
    def own_names(cls):
        ours = (base for base in cls.__mro__ if base.__module__.startswith("ringway"))
        names = (name for base in ours for name in [*vars(base), *inspect.get_annotations(base)])
        return {name for name in names if not name.startswith("_")}

    names = [f"monkey.{name}" for name in ringway.monkey.__all__]
    for name in ringway.__all__:
        item = getattr(ringway, name)
        members = own_names(item) if inspect.isclass(item) else inspect.signature(item).parameters
        names += [name, *(f"{name}.{member}" for member in members)]
    assert sorted(names) == Path(__file__).with_name("names.txt").read_text().splitlines()
