"""Contracts unlike the built-in ones: indices, sizes passed by value, odd constants, large integers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tf_contract as tc
from tf_contract.errors import UsageError
from tf_contract.inputs import build
from tf_contract.plan import Planner
from tf_contract.selection import select
from tf_contract.settings import Settings
from tf_contract.shrinking import shrink
from tf_contract.worker import Worker


def worker_for(contract):
    worker = Worker(Settings(device="cpu"))
    worker.contracts = {contract.name: contract}
    return worker


def alarms(contract, gates=("exact", "nan", "limits")):
    worker = worker_for(contract)
    records = (worker.run(case) for case in Planner(contract).plan() if case.gate in gates and case.emulation != "none")
    return [f"{each.address}: {each.finding or each.reason}" for each in records if each.outcome in ("fail", "error")]


def shrunk(contract, label):
    planner, worker = Planner(contract), worker_for(contract)
    case = next(case for case in planner.plan() if case.label == label)
    small, _ = shrink(planner, case, worker.run(case).finding, lambda each: worker.run(each).finding, "quick")
    assert worker.run(small).outcome == "fail"
    return small


GATHER = tc.contract(
    lambda table, ids: table[ids],
    name="gather",
    inputs=lambda draw, M, V: {"table": draw.fp32(V, 3), "ids": tc.int64.array(draw.integers(0, V - 1, M))},
    returns=lambda M: {"y": tc.fp32[M, 3]},
    oracle=lambda table, ids: {"y": table[ids]},
    sizes={"M": tc.rows(), "V": tc.size(least=1, up_to=64)},
    cases=[tc.case("exact", "from the end", lambda ids: {"ids": np.full_like(ids, -1)})],
)


def test_indices_stay_valid_in_every_case():
    assert alarms(GATHER) == []


def test_a_failure_caused_by_an_index_keeps_it_while_shrinking():
    small = shrunk(replace(GATHER, target=lambda table, ids: table[ids.clamp(min=0)]), "from-the-end")
    assert small.sizes["M"] == 1
    assert build(GATHER, small, seed=0).arguments["ids"] == [-1]


def test_a_number_that_follows_a_size_follows_it_while_shrinking():
    contract = tc.contract(
        lambda x, factor: torch.where(torch.arange(len(x)) < 40, x * factor, 0),
        name="scale",
        inputs=lambda draw, K: {"x": draw.fp32(K), "factor": float(K)},
        returns=lambda K: {"y": tc.fp32[K]},
        oracle=lambda x, K: {"y": tc.fp32.round(x * K)},
        sizes={"K": tc.size(up_to=64)},
    )
    assert 40 < shrunk(contract, "normal").sizes["K"] < 64


def test_a_repeated_block_changes_neither_a_size_passed_by_value_nor_a_constant_axis():
    contract = tc.contract(
        lambda x, rows: -x.reshape(rows, 61),
        name="negate",
        inputs=lambda draw, M: {"x": draw.fp32(M, 61), "rows": M},
        returns=lambda M: {"y": tc.fp32[M, 61]},
        oracle=lambda x: {"y": -x},
        sizes={"M": tc.rows(model=[6000])},
    )
    assert any(case.periods for case in Planner(contract).plan() if case.gate == "exact")
    assert alarms(contract, ["exact"]) == []
    with pytest.raises(UsageError, match=r"use `tc\.size`"):
        Planner(replace(contract, inputs=lambda draw, M: {"x": draw.fp32(2 * M, 61)})).plan()


def test_an_fp32_product_may_underflow_and_overflow():
    contract = tc.contract(
        lambda a, b: a @ b.T,
        name="product",
        inputs=lambda draw, M, K: {"a": draw.fp32(M, K), "b": draw.fp32(4, K)},
        returns=lambda M: {"y": tc.fp32[M, 4]},
        oracle=lambda a, b: {"y": tc.fp32.round(tc.dot(a, b))},
        sizes={"M": tc.rows(), "K": tc.size(up_to=64)},
    )
    assert alarms(contract, ["nan"]) == []


def test_integers_past_float64_are_judged_exactly():
    accepted = tc.exactly(np.array([2**60 + 1]))
    assert list(accepted.accepts(np.array([2**60, 2**60 + 1]))) == [False, True]
    assert accepted[0].describe() == str(2**60 + 1)


def test_rounding_to_integers_and_joining_intervals():
    rounded = tc.int8.round(tc.stack([tc.between([2.4], [2.6]), [300.0], [-2.5], tc.between([-2.0], [1.0]) ** 2]))
    assert [rounded[0, index].describe() for index in range(4)] == ["2 to 3", "127", "-2", "0 to 4"]


def test_variants_that_look_alike_keep_their_own_cases():
    cases = Planner(replace(GATHER, variants={"sign": ["+", "*"]})).plan()
    assert {
        case.variant["sign"] for case in cases if case.name.startswith("from-the-end") and case.sizes["M"] == 19
    } == {0, 1}


def test_a_layout_can_be_skipped():
    cases = Planner(replace(GATHER, layouts={"broadcast": "skip"})).plan()
    assert {layout for case in cases for layout in case.layouts.values()} >= {"padded"}
    assert not any("broadcast" in case.layouts.values() for case in cases)


def test_checks_that_could_not_fail_are_refused():
    with pytest.raises(UsageError, match="is a torch tensor"):
        Planner(replace(GATHER, inputs=lambda M: {"table": torch.ones(M)}))
    vacuous = replace(GATHER, oracle=lambda: [tc.expect("y", 0.0, where=False)])
    assert "no rule of the oracle applies" in alarms(vacuous, ["nan"])[0]


def test_two_files_cannot_share_a_name_and_an_imported_contract_is_not_ones_own(write):
    text = "from tf_contract.cases import ARGMAX\nmine = ARGMAX.applied_to('ops:f', name='mine')\n"
    files = [str(write(name, text)) for name in ("a.py", "b.py")]
    assert [each.contract.name for each in select(Settings(contract_files=(files[0],)))] == ["mine"]
    with pytest.raises(UsageError, match="second contract called 'mine'"):
        select(Settings(contract_files=tuple(files)))
