"""`tf-contract review` on throw-away repositories. One repository holds many changes, each to a kernel of its own."""

import json
import shutil
from importlib.resources import files

import pytest
from throwaway import FAULT, RENAMES, Repository

KNOWN = '[[tool.tf-contract.known]]\ncase = "excused/exact/*"\nrule = "y["\nreason = "later"\n'
LOOSE = ("tc.fp32.round(2 * x)", "tc.between(2 * x - 2 * abs(x), 2 * x + 2 * abs(x))")


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("blocked"))
    for name in ("renamed", "faulty", "thinned", "retiled", "stale", "excused", "dropped"):
        repository.add(name)
    repository.add("hidden", one_file=True)
    repository.edit("checks/thinned.py", ("waive=", 'chips=["sm_89", "sm_90"], waive='))
    repository.write(".gitattributes", "checks export-ignore\n")
    repository.commit()
    repository.git("branch", "base")

    repository.edit("src/shop/renamed.py", *RENAMES)
    repository.edit("checks/renamed.py", ("value", "loaded"))
    repository.edit("src/shop/stale.py", *RENAMES)
    repository.edit(
        "checks/thinned.py",
        ('        tc.edit("ties", "wrong sign", "y + at, value", "y + at, -value"),\n', ""),
        ('tc.case("exact", "seven", N=7)', ""),
        ("slack=1", "slack=2"),
        ('"sm_89", ', ""),
        ("waive=dict(", 'waive=dict(ties="too hard", '),
        LOOSE,
    )
    repository.commit()
    # The rest is staged, unstaged or untracked.
    repository.edit("src/shop/faulty.py", FAULT)
    repository.git("add", "--all")
    repository.edit("src/shop/excused.py", ("value * 2.0", "value * 2.0 * tl.where(n == 7, 1.5, 1.0)"))
    repository.edit("src/shop/retiled_sizes.py", ("16", "4"))
    # The fault lies in a helper, whose module has the same name on both sides and is imported only when it is called.
    repository.edit(
        "src/shop/hidden.py",
        LOOSE,
        ("    return y\n", "    from shop.hidden_sizes import tune\n\n    return tune(y)\n"),
    )
    repository.edit("src/shop/hidden_sizes.py", ("def block", "def tune(y):\n    return y * 1.5\n\n\ndef block"))
    (repository.root / "checks/dropped.py").unlink()
    repository.add("bare", contract=False)
    repository.add("unproven")
    repository.edit("checks/unproven.py", ("tc.edit(", "# tc.edit("))
    repository.write("pyproject.toml", (repository.root / "pyproject.toml").read_text() + KNOWN)

    before = repository.snapshot()
    done = repository.review("base", "--accept", "parameter:thinned.slack", folder="checks")
    assert done.record, done.stderr
    done.untouched = repository.snapshot() == before
    done.kernels = {each["name"]: each for each in done.record["kernels"]}
    done.weakenings = {each["name"]: each for each in done.record["weakenings"]}
    return done


def test_the_review_is_blocked_and_says_so_everywhere(blocked):
    assert (blocked.returncode, blocked.record["unjudged"]) == (1, [])
    comment = (blocked.out / "comment.md").read_text()
    assert comment.startswith("## tf-contract review: Blocked")
    assert all(line in comment for line in blocked.record["summaries"].values())
    assert "unchanged, so not run: renamed" in comment
    assert "<h1>Blocked</h1>" in (blocked.out / "index.html").read_text()
    assert blocked.stdout.splitlines()[-1] == blocked.record["summaries"]["head"]
    assert {"results.json", "junit.xml", "summary.md"} < {path.name for path in blocked.out.iterdir()}


def test_the_working_tree_and_the_index_are_left_as_they_were(blocked):
    assert blocked.untouched


def test_only_a_pure_rename_is_spared_its_run(blocked):
    assert (blocked.kernels["renamed"]["code"], blocked.kernels["renamed"]["reasons"]) == ("same", [])
    ran = {kernel["name"] for kernel in json.loads((blocked.out / "results.json").read_text())["kernels"]}
    assert ran == blocked.kernels.keys() - {"renamed", "dropped"}


def test_a_planted_fault_and_controls_left_behind_by_a_rename_are_the_new_failures(blocked):
    assert {each["kernel"] for each in blocked.record["new_failures"]} == {"faulty", "stale"}
    assert (blocked.kernels["faulty"]["code"], blocked.kernels["stale"]["code"]) == ("other code", "same")


def test_a_changed_helper_is_a_change_though_the_triton_source_is_not(blocked):
    assert blocked.kernels["retiled"]["code"] == "other code"
    assert "its launcher or a helper changed" in blocked.kernels["retiled"]["reasons"]
    assert blocked.kernels["hidden"]["code"] == "same"
    assert "its launcher or a helper changed" in blocked.kernels["hidden"]["reasons"]


def test_a_fault_behind_a_loosened_oracle_fails_the_contract_of_the_base(blocked):
    assert " wrong)" in blocked.weakenings["contract:hidden"]["evidence"]


def test_every_weakened_check_is_named_and_only_the_one_given_is_accepted(blocked):
    assert {name for name, each in blocked.weakenings.items() if each["accepted"]} == {"parameter:thinned.slack"}
    assert blocked.weakenings.keys() == {
        "contract:hidden",
        "control:thinned/wrong-sign",
        "cases:thinned/exact",
        "bound:thinned",
        "chips:thinned",
        "parameter:thinned.slack",
        "waiver:thinned/ties",
        "known:excused/exact/*",
        "no-contract:dropped",
        "no-contract:src/shop/bare.py:_scale",
        "no-controls:unproven",
        *(f"waiver:unproven/{gate}" for gate in ("nan", "repeat", "limits")),
    }


def test_the_page_opens_in_chromium(blocked):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        tab, errors = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto((blocked.out / "index.html").as_uri())
        assert tab.locator("#weakened details").count() == len(blocked.weakenings)
        tab.locator("#new a.address").first.click()
        playwright.expect(tab).to_have_title("Fail · tf-contract")
    assert not errors


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "repository")
    repository.add("double")
    repository.commit()
    return repository


def test_a_fix_passes_and_so_does_an_accepted_weakening(repository):
    repository.edit("src/shop/double.py", FAULT)
    (repository.root / "pyproject.toml").unlink()
    repository.commit()
    repository.edit("src/shop/double.py", FAULT[::-1])
    repository.edit("checks/double.py", ("slack=1", "slack=2"))
    contracts = str(repository.root / "checks/double.py")
    done = repository.review("HEAD", "--contracts", contracts, "--accept", "parameter:double.slack")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "FIXED double" in done.stdout
    assert "ACCEPTED parameter:double.slack" in done.stdout
    assert " 1 fail," in done.record["summaries"]["base"]


def test_a_pure_rename_passes_and_runs_nothing(repository):
    repository.edit("src/shop/double.py", *RENAMES)
    repository.edit("checks/double.py", ("value", "loaded"))
    repository.write("README.md", "New.")
    done = repository.review("HEAD")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "double: same code, same launches" in done.stdout
    assert "running" not in done.stderr


def test_a_fault_behind_a_blinded_harness_fails_under_the_harness_of_the_base(repository):
    folders = {"tf_contract": "contract", "tf_contract.reports": "reports"}
    for package, folder in folders.items():
        shutil.copytree(files(package), repository.root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    mapped = "".join(f'"{package}" = "{folder}"\n' for package, folder in folders.items())
    repository.edit(
        "pyproject.toml", ("[tool.tf-contract]", f"[tool.setuptools.package-dir]\n{mapped}[tool.tf-contract]")
    )
    repository.commit()
    repository.edit("src/shop/double.py", FAULT)
    blind = "\nInterval.accepts = lambda self, values: np.ones(values.shape, bool)\n"
    repository.write("contract/interval.py", (repository.root / "contract/interval.py").read_text() + blind)
    done = repository.review("HEAD")
    assert done.returncode == 1, done.stderr
    assert " 0 fail," in done.record["summaries"]["head"]
    assert "WEAKENED contract:double" in done.stdout


def test_a_head_that_does_not_load_is_no_pass_and_leaves_no_old_page(repository):
    repository.write("../repository-report/index.html", "Pass")
    repository.edit("checks/double.py", ("import tf_contract as tc", "import absent"))
    done = repository.review("HEAD")
    assert done.returncode == 2
    assert "contracts of the head" in done.stderr
    assert "absent" in done.stderr
    assert not (done.out / "index.html").exists()


def test_a_base_that_does_not_exist(repository):
    done = repository.review("mian")
    assert done.returncode == 2
    assert "'mian' is not a commit" in done.stderr


def test_a_base_that_a_shallow_clone_lacks(repository):
    repository.write("README.md", "New.")
    repository.commit()
    repository.git("clone", "--depth=1", repository.root.as_uri(), "../shallow")
    done = repository.review("HEAD~1", folder="../shallow")
    assert done.returncode == 2
    assert "shallow clone" in done.stderr
    assert "fetch-depth: 0" in done.stderr
