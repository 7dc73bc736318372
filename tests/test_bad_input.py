"""Bad input gets one clear message and exit status 2, with no traceback and no report."""

import pytest
import torch

from tf_contract.errors import UsageError
from tf_contract.project import read_project
from tf_contract.selection import select
from tf_contract.settings import Settings
from tf_contract.worker import Worker


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    write("ops.py", "def right(logits): pass\ndef two(a, b): pass\nnumber = 3\n")
    write("broken.py", "import os\nimport no_such_module\n")
    write("unparsable.py", "import os\n\ndef f(:\n")
    write("leaves.py", "raise SystemExit(0)\n")
    write("cut.safetensors", "not a header")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"only": ("minmax",)}, "did you mean 'minimax'"),
        ({"only": ("argmax", "zzz*")}, "no kernel or family is called 'zzz"),
        ({"only": (" , ",)}, "--only names nothing"),
        ({"only": ("argmax/tie",)}, "did you mean 'ties'"),
        ({"only": ("argmax/ties/signed-zero-M19-V300",)}, "did you mean 'ties/signed-zeros-M19-V300'"),
        ({"impls": ("argmx=ops.py:right",)}, "did you mean 'argmax'"),
        ({"impls": ("ops.py:right",)}, "--impl takes KERNEL=file.py:function"),
        ({"impls": ("argmax=ops.py:right", "argmax=ops.py:two")}, "twice"),
        ({"impls": ("argmax=ops.py:right",), "only": ("quantize_rows",)}, "which --only leaves out"),
        ({"assignments": ("multiple_of=16",)}, "--set takes KERNEL.PARAMETER=VALUE"),
        ({"assignments": ("scaled_matmul.multiple=16",)}, "did you mean 'multiple_of'"),
        ({"assignments": ("scaled_matmul.multiple_of=0",)}, "must be a positive whole number"),
        ({"assignments": ("quantize_rows.amax_floor=nan",)}, "must be a positive number"),
        ({"assignments": ("quantize_rows.exact_ties=maybe",)}, "must be true or false"),
        ({"contract_files": ("missing.py",)}, "there is no file missing.py"),
        ({"contract_files": ("ops.py",)}, "holds no contract"),
        ({"chips": ("sm_91",), "only": ("argmax",)}, "no chip is called 'sm_91'"),
        ({"tensor_files": ("cut.safetensors",)}, "corrupt or truncated"),
        ({"tensor_files": ("missing.safetensors",)}, "there is no file"),
    ],
)
def test_a_bad_selection_or_setting(settings, message):
    with pytest.raises(UsageError, match=message):
        select(Settings(**settings))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing.py:f", "there is no file missing.py"),
        ("ops.py", "must be `file.py:function` or `module:function`"),
        ("ops.py:rigt", "did you mean 'right'"),
        ("ops.py:number", "is a int, not a function"),
        ("ops.py:two", r"takes \(a, b\), but is called as argmax\(logits\)"),
        ("broken.py:f", r"No module named 'no_such_module' \(at .*broken.py:2\)"),
        ("unparsable.py:f", "SyntaxError.*unparsable.py:3"),
        ("leaves.py:f", "SystemExit"),
        ("no_such_module:f", "cannot import no_such_module"),
        ("tf_contract.kernels.logits:_best_in_span", "name the Python function that launches it"),
    ],
)
def test_a_bad_implementation(target, message):
    settings = Settings(device="cpu", impls=(f"argmax={target}",))
    (selected,) = select(settings)
    with pytest.raises(UsageError, match=message):
        Worker(settings).load(selected.cases[0])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("contract = ['a.py']", "did you mean 'contracts'"),
        ("contracts = 3", "list of strings"),
        ("contracts = [", "TOML"),
    ],
)
def test_a_bad_project_table(write, table, message):
    write("pyproject.toml", f"[tool.tf-contract]\n{table}\n")
    with pytest.raises(UsageError, match=message):
        read_project()


def test_a_project_table_as_windows_saves_it(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_bytes("\ufeff[tool.tf-contract]\r\ncontracts = 'a\\b.py'\r\n".encode())
    (tmp_path / "a").mkdir()
    monkeypatch.chdir(tmp_path / "a")
    assert read_project().contracts == ("b.py",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "minmax"], "did you mean"),
        (["--impl", "argmax=broken.py:f"], "broken.py:2"),
        (["--out", "ops.py/report"], "not a writable folder"),
        (["--seed", "1", "list"], "options go after the command"),
        (["replay", "cut.safetensors"], "corrupt or truncated"),
        (["replay", "argmax"], "kernel/gate/case"),
        (["compare", "ops.py", "ops.py"], "corrupt or truncated"),
        pytest.param(
            ["--only", "argmax", "--device", "cuda"],
            "needs a CUDA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_the_command_says_it_in_one_line(cli, tmp_path, arguments, message):
    run = cli(*arguments)
    assert run.status == 2
    (line,) = run.stderr.splitlines()
    assert message in line
    assert not (tmp_path / "tf-contract-report").exists()
