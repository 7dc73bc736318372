"""Workers share a GPU's memory and a compiler's work, and no verdict depends on who else is running."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tf_contract.ordering import unlike_first
from tf_contract.planned import Case
from tf_contract.pool import Pool
from tf_contract.rehearsal import Rehearsal
from tf_contract.selection import select
from tf_contract.settings import Settings
from tf_contract.staffing import Staff, staff_for
from tf_contract.turns import Turns

GB = 2**30

COPYING = """
import os, time, torch, triton, triton.language as tl
import tf_contract as tc

@triton.jit(do_not_specialize=["count"])
def _copy(x, y, count):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + at, tl.load(x + at, at < count), at < count)

def copy(x):
    y = torch.empty(len(x), device=x.device)
    _copy[(triton.cdiv(len(x), 64),)](x.contiguous(), y, len(x))
    return y

def copying(target):
    return tc.contract(
        target,
        inputs=lambda draw, M: {"x": draw.fp32(M)},
        returns=lambda M: {"y": tc.fp32[M]},
        oracle=lambda x: {"y": x},
        sizes={"M": tc.rows()},
    )
"""

SLOW_COMPILER = """
def slowly(function, mishap):
    def compile(source, **how):
        if not os.path.exists("cached"):
            first = not os.path.exists("compilations")
            with open("compilations", "a") as log:
                log.write("+")
            time.sleep(2)
            if first:
                mishap()
            open("cached", "w").close()
        return real(source, **how)

    real, function.compile = triton.compiler.compile, compile

def kernel(x):
    _copy.device_caches[triton.runtime.driver.active.get_current_device()]  # this sets `compile`
    slowly(_copy, lambda: MISHAP)
    return copy(x)

contract = copying(kernel)
"""


@pytest.mark.parametrize(
    ("mishap", "compilations", "failures"), [("None", "+", 0), ("os._exit(1)", "++", 1), ("1 / 0", "++", 1)]
)
def test_a_worker_waits_for_anothers_compilation_but_not_for_a_failed_one(cli, write, mishap, compilations, failures):
    write("checks.py", COPYING + SLOW_COMPILER.replace("MISHAP", mishap))
    only = "kernel/exact/integers-M17,kernel/exact/integers-M33"
    run = cli("--contracts", "checks.py", "--only", only, "--jobs", 2, "--device", "cpu")
    assert (run.folder / "compilations").read_text() == compilations
    assert (len(run.cases("fail")), len(run.cases("pass"))) == (failures, 2 - failures)


@pytest.mark.parametrize(("free", "places"), [(2, 1), (24, 1), (40, 2), (79, 5)])
def test_places_leave_room_for_the_light_cases(free, places):
    assert Turns(free * GB).places == places


def test_a_case_that_wants_every_place_waits_for_the_others_and_is_not_overtaken():
    turns, order = Turns(40 * GB), []

    def take(places, name):
        with turns.taking(places):
            order.append(name)

    with ThreadPoolExecutor(2) as threads, turns.taking(1):
        take(1, "beside")
        threads.submit(take, 2, "alone")
        while turns._free._value:
            time.sleep(0.01)
        threads.submit(take, 1, "later")
        order.append("first")
    assert order == ["beside", "first", "alone", "later"]


def test_cases_that_need_other_code_come_before_those_that_repeat_it():
    alike = [Case("kernel", "exact", "normal", {"M": length}) for length in range(17, 32)]
    unlike = [
        Case("kernel", "exact", "normal", {"M": 1}),
        Case("kernel", "exact", "normal", {"M": 32}),
        Case("kernel", "exact", "biased", {"M": 17}, {"bias": 1}),
        Case("kernel", "limits", "misaligned", {"M": 17}, layouts={"x": "misaligned"}),
    ]
    ordered = unlike_first(alike + unlike)
    assert all(case in ordered[:5] for case in unlike)
    assert sorted(map(repr, ordered)) == sorted(map(repr, alike + unlike))


TUNED_AND_DYING = """
_copy = triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])(_copy)
HERE = os.path.dirname(__file__)

def tuned(x):
    os.environ["TRITON_CACHE_DIR"] = HERE + "/cache"
    return copy(x)

def dying(x):
    with open(HERE + "/deaths", "a") as log:
        log.write("+")
    os._exit(1)

contracts = [copying(tuned), copying(dying)]
"""


def test_a_rehearsal_compiles_every_configuration_and_gives_up_on_a_kernel_that_kills_it(write, tmp_path):
    file = write("checks.py", COPYING + TUNED_AND_DYING)
    settings = Settings(only=("tuned/ties", "dying/ties"), device="cpu", contract_files=(str(file),))
    with Pool(settings) as pool, Pool(settings, rehearsing_for=pool) as spare:
        Rehearsal(spare, "sm_90").start([case for each in select(settings) for case in each.cases])
        spare.ask("machine")  # its one worker gets to this last
    assert len(list(tmp_path.glob("cache/*/_copy.cubin"))) == 2
    assert (tmp_path / "deaths").read_text() == "+"


@pytest.mark.parametrize(
    ("settings", "chips", "cores", "cases", "staff"),
    [
        (Settings(), [], 32, 700, Staff(32)),
        (Settings(), ["sm_90"] * 2, 32, 700, Staff(8, 1, 14)),
        (Settings(), ["sm_90"], 32, 9000, Staff(16, 1, 14)),
        (Settings(), ["sm_90"], 32, 0, Staff(16)),
        (Settings(), ["sm_75"], 32, 700, Staff(16)),
        (Settings(jobs=1), ["sm_90"], 32, 700, Staff(1)),
        (Settings(jobs=12), ["sm_90"], 32, 700, Staff(12, 1, 10)),
        (Settings(profile="nightly"), ["sm_90"] * 4, 2, 9000, Staff(4, 4, 3)),
    ],
)
def test_workers_suit_the_machine_and_the_run(settings, chips, cores, cases, staff):
    assert staff_for(settings, chips, cores, cases) == staff


GREEDY = """
def greedy(x):
    try:
        torch.empty(20 * 2**30, dtype=torch.uint8, device=x.device)
    except torch.OutOfMemoryError:
        raise ValueError("no room") from None
    return copy(x)

contract = copying(greedy)
"""


@pytest.mark.gpu
def test_a_case_that_outgrows_its_place_runs_again_alone(cli, write):
    import torch

    if Turns(torch.cuda.mem_get_info()[0]).places < 2:
        pytest.skip("this GPU has only one place")
    write("checks.py", COPYING + GREEDY)
    run = cli("--contracts", "checks.py", "--only", "greedy/limits/far-*", "--device", "cuda")
    assert [case["outcome"] for case in run.cases()] == ["pass"]
