"""Finding contracts, applying `--impl` and `--set` to them, and selecting what to run."""

import math
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from tf_contract.errors import UsageError, unknown
from tf_contract.plan import plan
from tf_contract.planned import Case
from tf_contract.settings import Settings
from tf_contract.spec import Contract, Setting
from tf_contract.targets import blaming, load_module

ENTRY_POINTS = "tf_contract.contracts"
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Selected:
    contract: Contract
    cases: list[Case]
    narrowed: bool


def _contracts_in(module: ModuleType) -> dict[str, Contract]:
    found: dict[str, Contract] = {}
    for contract in {id(value): value for value in vars(module).values() if isinstance(value, Contract)}.values():
        if contract.name.lower() in found:
            raise UsageError(f"{module.__file__} has two contracts called {contract.name!r}: give one a `name=`")
        found[contract.name.lower()] = replace(contract, folder=str(Path(module.__file__ or "").parent))
    if not found:
        raise UsageError(f"{module.__file__} holds no contract: assign `tc.contract(...)` to a name at its top level")
    return found


def own_contracts(settings: Settings) -> dict[str, Contract]:
    found: dict[str, Contract] = {}
    for file in dict.fromkeys(settings.contract_files):
        for name, contract in _contracts_in(load_module(file)).items():
            if found.setdefault(name, contract).oracle is not contract.oracle:
                raise UsageError(f"two files have a contract called {name!r}, one of them {file}: give one a `name=`")
    return found


def load_contracts(settings: Settings) -> dict[str, Contract]:
    """By lower-case name. A user's contract takes the place of an installed one of the same name."""
    contracts: dict[str, Contract] = {}
    for entry in entry_points(group=ENTRY_POINTS):
        contracts |= _contracts_in(load_module(entry.module))
    contracts |= own_contracts(settings)
    for text in settings.impls:
        name, target = _split(text, "--impl", "KERNEL=file.py:function")
        if _named(contracts, name).outside:
            raise UsageError(f"--impl names {name} twice: check one implementation of a kernel at a time")
        contracts[name.lower()] = replace(contracts[name.lower()], target=target, folder="", controls=(), outside=True)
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


def select(settings: Settings) -> list[Selected]:
    """Without `--only`: the kernels given to `--impl`, else the user's own contracts, else all."""
    contracts = load_contracts(settings)
    patterns = [part.strip().lower() for text in settings.only for part in text.split(",") if part.strip()]
    if settings.only and not patterns:
        raise UsageError("--only names nothing: give a family, a kernel, an address or a glob")
    outside = [name for name, contract in contracts.items() if contract.outside]
    patterns = patterns or outside or list(own_contracts(settings)) or ["*"]

    names = {name: [name, *map(str.lower, contract.families)] for name, contract in contracts.items()}
    rests: dict[str, list[str]] = {}
    for pattern in patterns:
        head, _, rest = pattern.partition("/")
        matching = [name for name in contracts if any(fnmatchcase(each, head) for each in names[name])]
        if not matching:
            raise unknown("kernel or family", head, [each for group in names.values() for each in group])
        for name in matching:
            rests.setdefault(name, []).append(rest.rstrip("/") or "*")
    if left_out := [name for name in outside if name not in rests]:
        raise UsageError(f"--impl names {left_out[0]}, which --only leaves out")

    selected, used = [], set()
    for name, contract in contracts.items():
        if name in rests:
            with blaming(f"the contract of {contract.name} failed"):
                cases = plan(contract, settings.profile)
            matches = [(case, rest) for case in cases for rest in rests[name] if _matches(case, rest)]
            used |= {rest for _, rest in matches}
            chosen = list({case.address: case for case, _ in matches}.values())
            selected.append((Selected(contract, chosen, len(chosen) < len(cases)), cases))
    for rest in sorted({rest for group in rests.values() for rest in group} - used):
        known = [case.address.partition("/")[2] for _, cases in selected for case in cases]
        raise unknown("case", rest, known if "/" in rest else [each.partition("/")[0] for each in known])
    return [each for each, _ in selected if each.cases]


def _matches(case: Case, pattern: str) -> bool:
    return pattern in ("*", case.gate) or fnmatchcase(f"{case.gate}/{case.name}".lower(), pattern)
