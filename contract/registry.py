"""Finding contracts, and applying `--impl` and `--set` to them."""

import math
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from tf_contract.errors import UsageError, unknown
from tf_contract.project import read_project
from tf_contract.settings import Settings
from tf_contract.spec import Contract, Setting
from tf_contract.targets import load_module

ENTRY_POINTS = "tf_contract.contracts"
_BOOLEANS = {"true": True, "false": False}


def _contracts_in(module: ModuleType) -> dict[str, Contract]:
    found: dict[str, Contract] = {}
    values = [each for value in vars(module).values() for each in (value if type(value) in (list, tuple) else [value])]
    for contract in dict.fromkeys(value for value in values if isinstance(value, Contract)):
        if contract.name.lower() in found:
            raise UsageError(f"{module.__file__} has two contracts called {contract.name!r}: give one a `name=`")
        found[contract.name.lower()] = replace(contract, folder=str(Path(module.__file__ or "").parent))
    if not found:
        raise UsageError(f"{module.__file__} holds no contract: assign `tc.contract(...)` to a name at its top level")
    return found


def own_contracts(settings: Settings) -> dict[str, Contract]:
    """Those of `--contracts` and of the project's `pyproject.toml`."""
    found: dict[str, Contract] = {}
    project = read_project()
    modules = [load_module(file) for file in settings.contract_files]
    modules += [load_module(entry, "" if entry.endswith(".py") else project.folder) for entry in project.contracts]
    for module in dict.fromkeys(modules):
        for name, contract in _contracts_in(module).items():
            if found.setdefault(name, contract).oracle is not contract.oracle:
                raise UsageError(
                    f"two files have a contract called {name!r}, one of them {module.__file__}: give one a `name=`"
                )
    return found


def load_contracts(settings: Settings) -> dict[str, Contract]:
    """By lower-case name. A user's contract takes the place of an installed one of the same name."""
    contracts: dict[str, Contract] = {}
    for entry in entry_points(group=ENTRY_POINTS):
        contracts |= _contracts_in(load_module(entry.module))
    contracts |= own_contracts(settings)
    impls = [_split(text, "--impl", "KERNEL=file.py:function") for text in settings.impls]
    for name, target in impls:
        if sum(other.lower() == name.lower() for other, _ in impls) > 1:
            raise UsageError(f"--impl names {name} twice: check one implementation of a kernel at a time")
        contracts[name.lower()] = _named(contracts, name).applied_to(target)
    for text in settings.assignments:
        key, value = _split(text, "--set", "KERNEL.PARAMETER=VALUE")
        name, _, parameter = key.rpartition(".")
        if not name:
            raise UsageError(f"--set takes KERNEL.PARAMETER=VALUE, not {text!r}")
        contract = _named(contracts, name)
        if parameter not in contract.parameters:
            raise unknown(f"parameter of {contract.name}", parameter, contract.parameters)
        changed = {parameter: _parsed(key, value, contract.parameters[parameter])}
        contracts[name.lower()] = replace(contract, parameters={**contract.parameters, **changed})
    return contracts


def _split(text: str, flag: str, form: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise UsageError(f"{flag} takes {form}, not {text!r}")
    return key, value


def _named(contracts: dict[str, Contract], name: str) -> Contract:
    if name.lower() not in contracts:
        raise unknown("kernel", name, contracts)
    return contracts[name.lower()]


def _parsed(key: str, text: str, default: Setting) -> Setting:
    """A parameter keeps the type of its default, and a positive one stays positive."""
    if isinstance(default, str):
        return text
    positive = not isinstance(default, bool) and default > 0
    try:
        value = _BOOLEANS[text.lower()] if isinstance(default, bool) else type(default)(text)
        if math.isfinite(value) and (value > 0 or not positive):
            return value
    except (KeyError, ValueError):
        pass
    number = f"a {'positive ' * positive}{'whole ' * isinstance(default, int)}number"
    raise UsageError(f"{key} must be {'true or false' if isinstance(default, bool) else number}, not {text!r}")
