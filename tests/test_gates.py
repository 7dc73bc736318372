"""Each gate passes a right kernel and fails a wrong one. The kernels are plain torch, so these need no compiling."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tf_contract as tc
from tf_contract.plan import Planner
from tf_contract.reports.record import GATES
from tf_contract.settings import Settings
from tf_contract.worker import Worker


def triple(x):
    return (x.float() * 3).bfloat16()


def midpoints(draw, M, K):
    return {"x": tc.bf16.array(draw.choice([87, 89, 91, -93], M, K))}


TRIPLE = tc.contract(
    triple,
    inputs=lambda draw, M, K: {"x": draw.bf16(M, K)},
    returns=lambda M, K: {"y": tc.bf16[M, K]},
    oracle=lambda x: {"y": tc.bf16.round(3 * x)},
    sizes={"M": tc.rows(isolated=True), "K": tc.size(up_to=256)},
    cases=[tc.case("ties", "midpoints", midpoints)],
)


def records(contract, gate, label=""):
    worker = Worker(Settings(device="cpu"))
    worker.contracts = {contract.name: contract}
    cases = [case for case in Planner(contract).plan() if case.gate == gate and case.label.startswith(label)]
    return (worker.run(case) for case in cases if case.emulation != "none")


def first_failure(contract, gate, label=""):
    return next((record for record in records(contract, gate, label) if record.outcome in ("fail", "error")), None)


@pytest.mark.parametrize("gate", GATES)
def test_a_right_kernel_passes(gate):
    outcomes = {record.outcome for record in records(TRIPLE, gate)}
    assert "pass" in outcomes
    assert outcomes <= {"pass", "not run here"}


def drops_one_element_of_a_wide_row(x):
    y = triple(x)
    y[:, 256:257] = 0
    return y


def rounds_half_away(x):
    return ((x.float() * 3).view(torch.int32) + 0x8000 >> 16).short().view(torch.bfloat16)


def changes_its_input(x):
    y = triple(x)
    x.zero_()
    return y


def leaves_the_last_row_unwritten(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    y[:-1] = triple(x)[:-1]
    return y


def reuses_its_output(x, kept={}):  # noqa: B006
    return kept.setdefault(x.shape, triple(x)).copy_(triple(x))


def remembers_by_address(x, kept={}):  # noqa: B006
    return kept.setdefault(x.data_ptr(), (x, triple(x)))[1].clone()


def ignores_strides(x):
    return triple(x.as_strided(x.shape, (x.shape[1], 1)))


def writes_in_the_gaps(x):
    x.as_strided((1,), (1,), x.shape[1]).zero_()
    return triple(x)


@pytest.mark.parametrize(
    ("gate", "label", "kernel", "said"),
    [
        ("exact", "", drops_one_element_of_a_wide_row, ", 256] is 0"),
        ("exact", "", lambda x: triple(x).half(), "is torch.float16, not torch.bfloat16"),
        ("exact", "", lambda x: triple(x)[:-1], "has shape [18, 300], not [19, 300]"),
        ("exact", "", lambda x: None, "is a NoneType, not a tensor"),
        ("exact", "", lambda x: triple(x).to("meta"), "is on meta"),
        ("exact", "", lambda x: x.mul_(3), "share no storage with inputs"),
        ("nan", "", lambda x: triple(x).nan_to_num(), "accepted: NaN"),
        ("nan", "", lambda x: triple(x + 0 * x.sum(0)), "is NaN"),
        ("ties", "midpoints", rounds_half_away, "is 274, accepted: 272"),
        ("repeat", "", changes_its_input, "inputs are never changed"),
        ("repeat", "", leaves_the_last_row_unwritten, "y[18, 0] is NaN"),
        ("repeat", "", reuses_its_output, "no storage with earlier results"),
        ("repeat", "", remembers_by_address, "equal inputs give equal bits"),
        ("limits", "padded", ignores_strides, "y[1, 0]"),
        ("limits", "padded", writes_in_the_gaps, "around or between `x`"),
        ("limits", "empty", lambda x: triple(x) * (x.max() == x.max()), "takes every input"),
        ("limits", "tall", lambda x: triple(x) * (torch.arange(len(x)) < 65535)[:, None], "y[6553"),
    ],
)
def test_a_wrong_kernel_fails(gate, label, kernel, said):
    record = first_failure(replace(TRIPLE, target=kernel), gate, label)
    assert record.outcome == "fail"
    assert said in str(record.finding)


def test_a_row_that_depends_on_its_neighbours_fails_only_if_rows_are_isolated():
    loose = replace(TRIPLE, oracle=lambda x: {"y": tc.around(3 * x, relative=0.1)})
    loose = replace(loose, target=lambda x: triple(x * (1 + (len(x) > 3) / 64)))
    assert "does not depend on the other rows" in first_failure(loose, "repeat").finding.rule
    assert first_failure(replace(loose, sizes={**loose.sizes, "M": tc.rows()}), "repeat") is None


def refusing_gaps(x):
    if not x.is_contiguous():
        raise ValueError("x must be contiguous")
    return triple(x)


@pytest.mark.parametrize(
    ("rule", "kernel", "kind"),
    [
        ("works", refusing_gaps, "raised"),
        ("refused", triple, "missing refusal"),
        ("refused", refusing_gaps, None),
        ("either", refusing_gaps, None),
        ("either", triple, None),
        ("either", ignores_strides, "wrong result"),
    ],
)
def test_a_layout_works_or_is_refused_as_the_contract_says(rule, kernel, kind):
    record = first_failure(replace(TRIPLE, target=kernel, layouts={"padded": rule}), "limits", "padded")
    assert (record and record.finding.kind) == kind


def accumulating(kernel):
    return tc.contract(
        kernel,
        name="accumulate",
        inputs=lambda draw, M: {"total": draw.fp32(M), "x": draw.fp32(M), "out": draw.empty(tc.fp32, M)},
        oracle=lambda total, x: {"total": tc.fp32.round(total + x), "out": total},
        updates=["total"],
        writes=["out"],
        sizes={"M": tc.rows()},
    )


def test_out_and_in_place_arguments():
    def right(total, x, out):
        out.copy_(total)
        total += x

    assert [first_failure(accumulating(right), gate) for gate in GATES] == [None] * 5
    assert first_failure(accumulating(lambda total, x, out: total.add_(x)), "repeat").finding.output == "out"
    assert first_failure(accumulating(lambda total, x, out: out.copy_(total)), "exact").finding.output == "total"


@pytest.mark.parametrize(
    ("oracle", "reason"),
    [
        (lambda x: {}, "says nothing about y"),
        (lambda x: {"z": x}, "no output is called 'z'"),
        (lambda x: {"y": np.stack([x, x])}, "the shape"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_broken_oracle_is_an_error_and_never_a_pass(oracle, reason):
    record = next(records(replace(TRIPLE, oracle=oracle), "exact"))
    assert record.outcome == "error"
    assert reason in record.reason
