"""Programs that share memory: atomics and locks that are right, races, and results that depend on order."""

import tracemalloc

import pytest
import torch
import triton
import triton.language as tl

import tf_contract as tc
from tf_contract.emulator import launch


@pytest.fixture(params=["together", "one by one"])
def batching(request, monkeypatch):
    """A race must show whether or not its two programs run in one batch."""
    if request.param == "one by one":
        monkeypatch.setattr(launch, "BATCH_ELEMENTS", 1)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def test_each_atomic_update(cuda):
    @triton.jit
    def kernel(x, out, extremes, count):
        places = tl.program_id(0) * 8 + tl.arange(0, 8)
        live = places < count
        values = tl.load(x + places, live)
        tl.atomic_add(out + values % 4, values, live)
        tl.atomic_max(out + 4 + values % 2, values, live)
        tl.atomic_xor(out + 6 + values * 0, values, live)
        tl.atomic_or(out + 7 + values * 0, values, live)
        tl.atomic_min(extremes + values % 2, 5.5 - values * (values % 2), live)

    out, extremes = zeros(8), torch.full((2,), torch.inf)
    kernel[(3,)](torch.arange(21).int(), out, extremes, 21)
    assert (out.tolist(), extremes.tolist()) == ([60, 45, 50, 55, 20, 19, 20, 31], [5.5, -13.5])


@triton.jit
def accumulate(x, out, CLEAR: tl.constexpr = False):
    if CLEAR and tl.program_id(0) == 0:
        tl.store(out, 0)
    tl.atomic_add(out, tl.load(x + tl.program_id(0)))  # fault


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_an_atomic_sum_that_is_exact(cuda, dtype):
    out = torch.zeros(1, dtype=dtype)
    accumulate[(9,)](torch.arange(9).to(dtype), out)
    assert out == 36


def test_an_atomic_sum_that_rounds(emulated, finds):
    x, out = torch.tensor([2.0**24, 1, 1]), torch.zeros(1)
    with finds("order", "`out` depends on the order"):
        accumulate[(3,)](x, out)
    with tc.emulate(allow="order"):
        accumulate[(3,)](x, out.zero_())
    assert out == 2**24


def test_a_sum_cleared_inside_the_kernel(emulated, finds, batching):
    with finds("race", r"program \(1\) atomically updates `out` at offset 0, and program \(0\) writes it"):
        accumulate[(3,)](torch.ones(3), torch.ones(1), CLEAR=True)


def test_slots_taken_in_order_of_arrival(emulated, finds):
    @triton.jit
    def compact(counter, out):
        slots = tl.atomic_add(counter + tl.zeros([4], tl.int32), 1)  # fault
        tl.store(out + slots, tl.program_id(0) * 4 + tl.arange(0, 4))

    with finds("order", "`out` depends"):
        compact[(3,)](zeros(1), zeros(12))
    out = zeros(12)
    with tc.emulate(allow=["order"]):
        compact[(3,)](zeros(1), out)
    assert out.tolist() == list(range(12))


@triton.jit
def locked_sum(lock, total, UNLOCK_EARLY: tl.constexpr):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    lanes = tl.arange(0, 8)
    updated = tl.load(total + lanes, cache_modifier=".cg") + tl.program_id(0)  # fault
    if UNLOCK_EARLY:
        tl.atomic_xchg(lock, 0)
    tl.store(total + lanes, updated)
    tl.debug_barrier()
    if not UNLOCK_EARLY:
        tl.atomic_xchg(lock, 0)


def test_a_lock(cuda):
    total = zeros(8)
    locked_sum[(6,)](zeros(1), total, False)
    assert total.tolist() == [15] * 8


def test_a_lock_released_too_early(emulated, finds):
    with finds("race", "reads `total`"):
        locked_sum[(6,)](zeros(1), zeros(8), True)


def test_the_last_program_done_sums_up(cuda):
    @triton.jit
    def total(x, parts, done, out):
        tl.store(parts + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * 8 + tl.arange(0, 8))))
        tl.debug_barrier()
        if tl.atomic_add(done, 1) == tl.num_programs(0) - 1:
            tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 4), cache_modifier=".cg")))
            tl.store(done, 0)

    done, out = zeros(1), torch.empty(1)
    total[(4,)](torch.arange(32.0), torch.empty(4), done, out)
    assert (out, done) == (496, 0)


@triton.jit
def relay(turn, out, first, step):
    place = first + tl.program_id(0) * step
    while tl.atomic_add(turn, 0) != place:  # fault
        pass
    tl.store(out + place + 1, tl.load(out + place, cache_modifier=".cg") * 2)
    tl.debug_barrier()
    tl.atomic_add(turn, 1)


def test_programs_that_wait_for_earlier_ones(cuda):
    out = zeros(5) + 1
    relay[(4,)](zeros(1), out, 0, 1)
    assert out.tolist() == [1, 2, 4, 8, 16]


def test_programs_that_wait_for_later_ones(emulated, finds):
    with finds("unsupported", "waits for a later one"):
        relay[(4,)](zeros(1), zeros(5), 3, -1)


def test_a_long_queue_of_work_is_not_waiting(cuda):
    @triton.jit
    def drain(queue, out, tasks):
        task = tl.atomic_add(queue, 1)
        while task < tasks:
            tl.store(out + task, task)
            task = tl.atomic_add(queue, 1)

    out = zeros(launch.MOST_IDLE_STEPS + 9)
    drain[(2,)](zeros(1), out, len(out))
    assert out.tolist() == list(range(len(out)))


@triton.jit
def paint(out, stride, count, step):
    lanes = tl.arange(0, 8)
    tl.store(out + tl.program_id(0) * stride + lanes, 7 + tl.program_id(0) * step, lanes < count)  # fault


def test_stores_that_overlap(emulated, finds, batching):
    with finds("race", r"program \([01]\) writes `out` at offset 6, and program \([01]\) writes it"):
        paint[(2,)](zeros(13), 6, 7, 1)


@pytest.mark.parametrize(("stride", "step"), [(7, 1), (6, 0), (0, 0)])
def test_stores_that_touch_or_agree(cuda, batching, stride, step):
    out = zeros(2 * stride + 7)
    paint[(3,)](out, stride, 7, step)
    assert (out[0], out[-1]) == (7, 7 + 2 * step)


def test_a_store_over_one_that_several_agreed_on(emulated, finds, batching):
    @triton.jit
    def kernel(out):
        tl.store(out, 1)
        if tl.program_id(0) == 1:
            tl.store(out, 2)  # fault

    with finds("race", "and another program writes it"):
        kernel[(2,)](zeros(1))


@triton.jit
def double(x, out, shift):
    places = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(out + places, 2 * tl.load(x + places + shift))  # fault


def test_an_update_in_place(cuda, batching):
    x = torch.arange(32)
    double[(4,)](x, x, 0)
    assert torch.equal(x, 2 * torch.arange(32))


@pytest.mark.parametrize("through", ["an offset", "a view", "another type"])
def test_an_update_in_place_that_reads_a_neighbour(emulated, finds, batching, through):
    x = torch.arange(40).int()
    source, shift = {"an offset": (x, 3), "a view": (x[3:], 0), "another type": (x.view(torch.int16), 40)}[through]
    with finds("race", "reads"):
        double[(4,)](source, x, shift)
    with tc.emulate(allow=["race"]):
        double[(4,)](source, x, shift)


def test_a_scalar_that_all_read_and_one_writes(emulated, finds):
    @triton.jit
    def step(state, out):
        tl.store(out + tl.program_id(0), tl.load(state))
        if tl.program_id(0) == 0:
            tl.store(state, 5)  # fault

    with finds("race", "and another program reads it"):
        step[(3,)](zeros(1), zeros(3))


def test_the_checks_take_memory_for_what_is_touched_and_not_for_the_grid(emulated):
    def peak(programs, stride):
        out = torch.zeros(programs, stride, dtype=torch.int8)[:, :8]
        tracemalloc.start()
        paint[(programs,)](out, stride, 8, 1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2, 16)  # compiles
    assert peak(4, 2**22) < 2**17
    assert peak(10**6, 16) < 1.5 * peak(10**5, 16)


def test_a_flag_read_with_a_volatile_load(cuda):
    @triton.jit
    def hand_over(flag, box, out):
        if tl.program_id(0) == 0:
            tl.store(box, 7)
            tl.atomic_xchg(flag, 1)
        else:
            while tl.load(flag, volatile=True) == 0:
                pass
            tl.store(out, tl.load(box, cache_modifier=".cg"))

    out = zeros(1)
    hand_over[(2,)](zeros(1), zeros(1), out)
    assert out == 7
