"""Equal digests spare a kernel its run, so each of these changes must show in them, or must not."""

import importlib
import sys

import pytest

from tf_contract.review.definitions import Repository
from tf_contract.review.slices import Opaque, Slice

FILES = {
    "sliced": """\
import sliced_other
from sliced_parts import first, TABLE
import sliced_parts as parts

LIMIT = 4

def unrelated():
    return 1

def kernel(x, scale=2):
    from sliced_late import late
    low, high = first(x), parts.second(x)
    return late(low - high) * scale + LIMIT + TABLE["a"]
""",
    "sliced_parts": 'TABLE = {"a": 1}\ndef first(x): return x\ndef second(x): return -x\ndef spare(): return 7\n',
    "sliced_late": "def late(x): return x + 10\n",
    "sliced_other": "import sliced_parts\ndef patch(): sliced_parts.TABLE['a'] = 5\n# end\n",
}


@pytest.fixture
def digest(tmp_path, monkeypatch):
    def digest(side, *pairs):
        folder = tmp_path / side
        folder.mkdir()
        for name, text in FILES.items():
            for old, new in pairs:
                text = text.replace(old, new)
            (folder / f"{name}.py").write_text(text)
        assert all(any(old in text for text in FILES.values()) for old, _ in pairs[:1])
        monkeypatch.syspath_prepend(folder)
        try:
            repository = Repository(str(folder))
            root = repository.member(repository.source(importlib.import_module("sliced")), "kernel")
            return Slice(repository).digest([root], repository.loaded())
        finally:
            for name in FILES:
                sys.modules.pop(name, None)

    return digest


HARMLESS = {
    "a local's name": [("low", "least")],
    "a helper's name": [("second", "negated")],
    "a constant's name": [("LIMIT", "MOST")],
    "a docstring": [("scale=2):\n", 'scale=2):\n    """Text."""\n')],
    "an unused neighbour": [("return 1\n", "return 2\n"), ("return 7", "return 8")],
}
HARMFUL = {
    "a constant": [("LIMIT = 4", "LIMIT = 5")],
    "a constant's type": [("LIMIT = 4", "LIMIT = 4.0")],
    "a default": [("scale=2", "scale=3")],
    "a parameter's name": [("scale", "factor")],
    "swapped locals": [("low - high", "high - low")],
    "swapped helpers": [("def first", "def third"), ("def second", "def first"), ("def third", "def second")],
    "a helper behind its module": [("return -x", "return -2 * x")],
    "a late import": [("x + 10", "x + 11")],
    "a later binding": [("def unrelated", "LIMIT = 9\ndef unrelated")],
    "a patch from another module": [("# end", "sliced_parts.second = abs")],
    "a patch behind an assignment": [("# end", "_ = patch()")],
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_keeps_the_digest(digest, change):
    assert digest("base") == digest("head", *HARMLESS[change])


@pytest.mark.parametrize("change", HARMFUL)
def test_a_change_of_behaviour_changes_the_digest(digest, change):
    assert digest("base") != digest("head", *HARMFUL[change])


def test_code_that_looks_names_up_as_it_runs_has_no_digest(digest):
    with pytest.raises(Opaque, match="globals"):
        digest("head", ("+ LIMIT", '+ globals()["LIMIT"]'))
