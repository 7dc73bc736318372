"""Faults of streams and graph capture. The emulator and a GPU give the same verdicts."""

import pytest

OPS = """
import torch
import tf_contract as tc

def plain(x):
    return -x

def uses_host_scalars(x):
    return x * torch.tensor(-1.0).item() * torch.tensor(1.0)

def forks_and_joins(x):
    side, current = torch.cuda.Stream(), torch.cuda.current_stream()
    side.wait_stream(current)
    with torch.cuda.stream(side):
        y = -x
    current.wait_stream(side)
    return y

def reads_a_value(x):
    return -x if x.abs().max().item() >= 0 else x

def branches_on_a_value(x):
    return x if x.isnan().all() else -x

def copies_a_constant(x):
    return x * torch.tensor(-1.0, device=x.device)

def synchronizes(x):
    torch.cuda.synchronize()
    return -x

def uses_the_default_stream(x):
    with torch.cuda.stream(torch.cuda.default_stream()):
        return -x

kernels = [plain, uses_host_scalars, forks_and_joins, reads_a_value, branches_on_a_value, copies_a_constant]
contracts = [
    tc.contract(
        kernel, inputs=lambda draw, M: {"x": draw.fp32(M)}, returns=lambda M: {"y": tc.fp32[M]},
        oracle=lambda x: {"y": -x}, sizes={"M": tc.rows()}, families=["toys"],
    )
    for kernel in [*kernels, synchronizes, uses_the_default_stream]
]
contracts.append(contracts[3].applied_to(reads_a_value, name="waived", graph_safe=False))
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_launchers_that_wait_or_leave_the_stream_fail(cli, write, device):
    write("ops.py", OPS)
    run = cli("--contracts", "ops.py", "--device", device, "--only", "toys/repeat/stream*,toys/repeat/graph*")
    failed = {
        (address[0], address[2].partition("-")[0])
        for address in (case["address"].split("/") for case in run.cases("fail"))
    }
    waiting = ("reads_a_value", "branches_on_a_value", "copies_a_constant", "synchronizes", "uses_the_default_stream")
    assert failed == {("uses_the_default_stream", "stream"), *((name, "graph") for name in waiting)}
    if device == "cpu":
        assert run.cases("pass") == []
