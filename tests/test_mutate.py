"""Mutants are derived from source, and each is sorted by what becomes of it."""

import ast
import re
import textwrap
from types import SimpleNamespace

import pytest

from tf_contract.cli import main
from tf_contract.launches import code_digest
from tf_contract.mutants import KINDS, mutants_of


def mutated(body, kind):
    """The body of each mutant of one kind."""
    head = "@triton.jit\ndef kernel(p, n):\n"
    text = f"{head}{textwrap.indent(body, '    ')}\ndef launch():\n    kernel[1,](0, 1 + 1)\n"
    texts = [each.control.edits[0][1] for each in mutants_of(text, "launch") if each.kind == kind]
    for each in texts:
        ast.parse(each)
    return [textwrap.dedent(each.removeprefix(head).partition("\ndef launch")[0]) for each in texts]


LOOP = "s = tl.zeros((4,), tl.float32)\nfor i in p:\n    s += i"
EXPECTED = [
    ("drop-mask", "tl.load(p, mask=p < n, other=0)", ["tl.load(p, mask=True, other=0)"]),
    ("drop-mask", "tl.store(p, 1, n)", ["tl.store(p, 1, True)"]),
    ("drop-mask", "tl.load(p, boundary_check=(0, 1))", ["tl.load(p, boundary_check=())"]),
    ("drop-term", "m = (p < n) & live", ["m = live", "m = p < n"]),
    ("drop-term", "tl.load(p, a & b)", ["tl.load(p, a)", "tl.load(p, b)"]),
    ("drop-term", "m = p & 15", []),
    ("flip-comparison", "é = 'é' == n", ["é = 'é' != n"]),
    ("shift-bound", "m = p < n", ["m = p <= n", "m = p < (n - 1)"]),
    ("shift-bound", "r = range(a | b)", ["r = range((a | b) + 1)", "r = range((a | b) - 1)"]),
    ("shift-bound", "r = tl.arange(0, 4)[:, None]", ["r = (tl.arange(0, 4) + 1)[:, None]"]),
    ("change-fill", "tl.load(p, n, float('-inf'))", ["tl.load(p, n, 0.0)"]),
    ("change-fill", "tl.load(p, n, other=0)", ["tl.load(p, n, other=1)"]),
    ("narrow", LOOP, [f"{LOOP}; s = s.to(tl.float16).to(tl.float32)"]),
    (
        "narrow",
        "v = p.to(tl.float32) + p.to(tl.float32, bitcast=True)",
        ["v = p.to(tl.float16) + p.to(tl.float32, bitcast=True)"],
    ),
    ("drop-64-bit-cast", "v = (p + 1).to(tl.int64) * n", ["v = (p + 1) * n"]),
    ("drop-64-bit-cast", "v = tl.cast(p, tl.int64)", ["v = p"]),
    ("swap-operator", "v = (p  # a * b\n    * n)", ["v = (p  # a * b\n    + n)"]),
    ("swap-operator", "v = tl.max(p)", ["v = tl.min(p)"]),
    ("swap-operator", "tl.static_assert(n % 2)", []),
    ("drop-effect", "tl.store(p, tl.abs(n))", ["pass", "tl.store(p, n)"]),
]


@pytest.mark.parametrize(("kind", "body", "expected"), EXPECTED)
def test_each_kind_makes_its_edits(kind, body, expected):
    assert mutated(body, kind) == expected


def test_every_kind_is_tested():
    assert {kind for kind, _, _ in EXPECTED} == set(KINDS)


def test_only_the_jit_functions_that_the_launcher_reaches_are_touched():
    text = textwrap.dedent("""\
        @triton.jit
        def helper(x): return x + 1
        @triton.jit(debug=1 + 1)
        def kernel(x): return helper(x - 1)
        @triton.jit
        def of_another_contract(x): return x * 2
        tuned = triton.autotune([], key=[])(kernel)
        def launch(x): return tuned[1,](x + 1)
    """)
    assert [each.name for each in mutants_of(text, "launch")] == ["2:23:swap-operator", "4:30:swap-operator"]


def test_code_is_compared_without_names_and_locations():
    one = '#loc = loc("a.py (edit 1)":1:0)\n%sum = arith.addi %x, %y : i32 loc("sum"(#loc))\nreturn %x loc(#loc)'
    other = '#loc = loc("b.py":7:0)\n%0 = arith.addi %a, %b : i32 loc(#loc3)\nreturn %a loc(unknown)'
    assert code_digest(one) == code_digest(other)
    assert code_digest(other) != code_digest(other.replace("return %a", "return %b"))


KERNEL = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x, y, K, stride, HALVED: tl.constexpr):
        places = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64 * 1)
        values = tl.load(x + places * stride, mask=places < K, other=0.0)
        unused = K + 1
        tl.device_assert(K > 0)
        if HALVED:
            values = values / 2
        turns = K - K
        while turns != 0:
            turns = turns | 1
        tl.store(y + places + turns, values, mask=places < K)

    def copy(x):
        y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        kernel[(triton.cdiv(len(x), 64),)](x, y, len(x), x.stride(0), False)
        return y

    def plain(x):
        return x.clone()
"""
CONTRACT = """
    import tf_contract as tc

    contract = tc.contract(
        "kernel.py:copy",
        inputs=lambda draw, K: {"x": draw.bf16(K)},
        returns=lambda K: {"y": tc.bf16[K]},
        oracle=lambda x: {"y": tc.bf16.round(x)},
        sizes={"K": tc.size(up_to=64)},
        waive=dict.fromkeys(["nan", "ties", "repeat", "limits"], "to keep the test short"),
    )
"""


@pytest.fixture
def mutate(write, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, so that all tests share one fork server."""
    write("kernel.py", KERNEL)
    write("contract.py", CONTRACT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*more):
        words = ["tf-contract", "mutate", "--contracts=contract.py", "--device=cpu", "--jobs=1", *map(str, more)]
        monkeypatch.setattr("sys.argv", words)
        with pytest.raises(SystemExit) as stop:
            main()
        stdout, stderr = capsys.readouterr()
        summary = stdout.rstrip().rpartition("\n")[2]
        return SimpleNamespace(status=stop.value.code, stdout=stdout, stderr=stderr, summary=summary)

    return run


def test_each_mutant_meets_its_fate(mutate):
    fates = {
        "7:64:swap-operator": "DID NOT COMPILE",  # a block of 65
        "8:48:drop-mask": "CAUGHT",
        "8:66:change-fill": "SURVIVED",
        "9:14:swap-operator": "SAME CODE",
        "12:18:swap-operator": "SURVIVED",
        "13:13:swap-operator": "HUNG",
        "16:5:drop-effect": "CAUGHT",
    }
    done = mutate("--show-all", "--mutant", ",".join(f"copy:{name}" for name in fates))
    assert {name: fate for fate, name in re.findall(r"(?m)^([A-Z ]+) copy:(\S+)$", done.stdout)} == fates
    assert done.status == 1
    assert done.summary == (
        "SUMMARY 4 mutants: 2 caught (50.0%), 2 survived; set apart: 0 raised, 1 hung, 1 did not compile, 1 same code"
    )
    assert "+    values = tl.load(x + places * stride, mask=places < K, other=1.0)" in done.stdout
    assert "no case that ran compiles this code" in done.stdout
    assert "--mutant copy:8:66:change-fill,copy:12:18:swap-operator " in done.stdout


def test_an_impl_is_mutated_and_no_survivor_is_a_pass(mutate, write):
    write("other.py", "\n# moved down\n" + textwrap.dedent(KERNEL))
    done = mutate("--impl", "copy=other.py:copy", "--mutant", "copy:18:*:drop-mask")
    assert done.status == 0
    assert done.summary.startswith("SUMMARY 1 mutants: 1 caught (100.0%), 0 survived")


def test_a_failing_kernel_is_not_mutated(mutate, write):
    write("kernel.py", KERNEL.replace("False", "True"))
    done = mutate()
    assert done.status == 2
    assert "the real copy does not pass" in done.stderr
    assert "SUMMARY" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--impl", "copy=kernel.py:plain"], "nothing to mutate: copy uses no `@triton.jit` function"),
        (["--mutant", "copy:8:48:drop-masks"], "did you mean 'copy:8:48:drop-mask'?"),
        (["--mutant", "copy:9:14:swap-operator"], "no mutant ran to a result"),
    ],
)
def test_what_proves_nothing_exits_with_2(mutate, arguments, message):
    done = mutate(*arguments)
    assert done.status == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
