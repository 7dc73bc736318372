import json
from pathlib import Path

import pytest
from made_up_runs import ENDINGS, hostile, mixed

from tf_contract.reports import folder
from tf_contract.reports.storage import UnreadableRecord, load, save, write_atomically


@pytest.fixture
def saved(tmp_path):
    save(mixed(), tmp_path / "results.json")
    return tmp_path / "results.json"


@pytest.mark.parametrize("make", [mixed, hostile])
def test_a_record_comes_back_as_it_was_saved(make, tmp_path):
    save(make(), tmp_path / "results.json")
    assert load(tmp_path) == make()


def test_fields_of_a_later_release_are_ignored(saved):
    saved.write_text(saved.read_text().replace('"address":', '"added_later": [1], "address":'))
    assert load(saved) == mixed()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 99', "has format 99.*upgrade"),
        ('"format": 1', '"form": 1', "not a tf-contract results file"),
        ('"outcome": "fail"', '"outcome": "fial"', "outcome cannot be 'fial'"),
        ('"outcome": "fail"', '"outcom": "fail"', "missing.*outcome"),
        ('"seed": 0', '"seed": "0"', "seed cannot be '0'"),
        ('"share": 0.75', '"share": NaN', "NaN is not a JSON number"),
        ("add/nan/row", "add", "names no gate"),
        ("add/nan/row", "add/none/row", "names no gate"),
        ("}\n", "", "corrupt or truncated"),
    ],
)
def test_a_damaged_record_is_refused_with_the_cause(saved, old, new, message):
    saved.write_text(saved.read_text().replace(old, new))
    with pytest.raises(UnreadableRecord, match=message):
        load(saved)


def test_a_missing_record_is_named(tmp_path):
    with pytest.raises(UnreadableRecord, match=r"cannot read .*results\.json"):
        load(tmp_path)


def test_a_write_that_breaks_off_leaves_the_old_file(saved, monkeypatch):
    def half(path, content):
        path.write_text(content[:3].decode())
        raise OSError("disk full")

    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(OSError, match="disk full"):
        write_atomically(saved, "something new")
    assert load(saved) == mixed()
    assert list(saved.parent.iterdir()) == [saved]


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def test_the_record_alone_gives_the_same_folder(tmp_path):
    folder.write_reports(hostile(), tmp_path / "first")
    folder.write_reports(load(tmp_path / "first"), tmp_path / "again")
    assert set(contents(tmp_path / "first")) == {"results.json", "index.html", "summary.md", "junit.xml"}
    assert contents(tmp_path / "first") == contents(tmp_path / "again")


def test_an_earlier_green_page_does_not_outlive_a_broken_rendering(tmp_path, monkeypatch):
    folder.write_reports(ENDINGS["clean"][1], tmp_path)
    monkeypatch.setitem(folder.RENDERINGS, "index.html", lambda digest: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        folder.write_reports(mixed(), tmp_path)
    assert not (tmp_path / "index.html").exists()
    assert len(json.loads((tmp_path / "results.json").read_text())["kernels"]) == 2


def test_a_record_stored_in_format_1_opens_whole_and_renders(tmp_path):
    stored = Path(__file__).parent.parent / "stored" / "results-format-1.json"
    folder.write_reports(load(stored), tmp_path)

    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    assert holds(json.loads((tmp_path / "results.json").read_text()), json.loads(stored.read_text()))
    assert "callers never pass NaN" in (tmp_path / "index.html").read_text()
