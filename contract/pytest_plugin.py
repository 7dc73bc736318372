"""`pytest --tf-contract`. pytest imports this in every run of every project, so the harness loads only on request."""

from collections.abc import Generator
from typing import Any

import pytest

_LISTS = {
    "only": ("NAME", "a family, a kernel, a case's address or a glob"),
    "impl": ("KERNEL=FILE.py:FUNCTION", "hold your own function to a kernel's contract"),
    "set": ("KERNEL.PARAMETER=VALUE", "change a parameter of a contract"),
    "contracts": ("FILE", "a Python file with your own contracts"),
    "chips": ("sm_89,sm_90", "also compile each launch for these chips, and check that it fits"),
    "tensors": ("FILE.safetensors", "add cases made from a checkpoint's weights"),
}
_SINGLES: dict[str, dict[str, Any]] = {
    "device": {
        "choices": ("auto", "cuda", "cpu"),
        "help": "`auto` takes the GPU if there is one; `cpu` is the emulator",
    },
    "profile": {"choices": ("quick", "nightly"), "help": "how deep to go"},
    "seed": {"type": int, "metavar": "N", "help": "decides every input"},
    "out": {"metavar": "DIR", "help": "the folder for the shrunk inputs of failures"},
    "jobs": {"type": int, "metavar": "N", "help": "worker processes for each pytest process"},
    "timeout": {"type": float, "metavar": "SECONDS", "help": "after this long, a case has hung"},
    "require-all": {"action": "store_true", "default": None, "help": "fail whatever could not be run in full here"},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tf-contract", "holding GPU kernels to their contracts")
    group.addoption("--tf-contract", action="store_true", help="add a test for each kernel's gates and controls")
    for name, (metavar, text) in _LISTS.items():
        group.addoption(f"--tf-{name}", action="append", metavar=metavar, help=f"{text} (may be repeated)")
    for name, how in _SINGLES.items():
        group.addoption(f"--tf-{name}", **how)


def _given(config: pytest.Config) -> dict[str, Any]:
    return {name: value for name in (*_LISTS, *_SINGLES) if (value := config.getoption(f"--tf-{name}")) is not None}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tf_contract: a gate or a control of a kernel, added by --tf-contract")
    given = _given(config)
    if given and not config.getoption("--tf-contract"):
        raise pytest.UsageError(f"--tf-{next(iter(given))} does nothing without --tf-contract")
    for name in ("jobs", "timeout"):
        if not given.get(name, 1) > 0:
            raise pytest.UsageError(f"--tf-{name} must be positive, not {given[name]}")


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and collector.config.getoption("--tf-contract"):
        from tf_contract.pytest_items import Contracts

        name, options = "tf-contract", _given(collector.config)
        report.result.append(Contracts.from_parent(collector, name=name, nodeid=name, options=options))
    return report
