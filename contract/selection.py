"""Choosing the kernels and the cases that a command asks for."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from tf_contract.chips import CHIPS, DEFAULT_CHIP
from tf_contract.errors import UsageError, unknown
from tf_contract.naming import kernel_of_impl, kernels_matching
from tf_contract.plan import Planner
from tf_contract.planned import Case
from tf_contract.project import read_project
from tf_contract.registry import load_contracts, own_contracts
from tf_contract.search import search
from tf_contract.settings import Settings
from tf_contract.spec import Contract
from tf_contract.targets import blaming
from tf_contract.weights import matrices_in, weight_cases


@dataclass(frozen=True)
class Selected:
    planner: Planner
    cases: list[Case]
    narrowed: bool = False

    @property
    def contract(self) -> Contract:
        return self.planner.contract


def _listed(texts: tuple[str, ...]) -> list[str]:
    return [part.strip().lower() for text in texts for part in text.split(",") if part.strip()]


def select(settings: Settings) -> list[Selected]:
    contracts = load_contracts(settings)
    patterns = _patterns_by_kernel(settings, contracts)
    matrices = {file: matrices_in(file) for file in settings.tensor_files}
    whole = {
        name: _every_case(contract, settings, matrices) for name, contract in contracts.items() if name in patterns
    }
    for file in settings.tensor_files:
        if not any(case.weight and case.weight.file == file for each in whole.values() for case in each.cases):
            raise UsageError(f"no matrix in {file} fits a selected contract")
    for pattern in {pattern for group in patterns.values() for pattern in group}:
        cases = [case for name, each in whole.items() if pattern in patterns[name] for case in each.cases]
        if not any(_matches(case, pattern) for case in cases):
            names = [f"{case.gate}/{case.name}" if "/" in pattern else case.gate for case in cases]
            raise unknown("case" if "/" in pattern else "gate with cases", pattern, names)
    selected = []
    for name, each in whole.items():
        cases = [case for case in each.cases if any(_matches(case, pattern) for pattern in patterns[name])]
        selected += [replace(each, cases=cases, narrowed=len(cases) < len(each.cases))] if cases else []
    return selected


def _patterns_by_kernel(settings: Settings, contracts: dict[str, Contract]) -> dict[str, list[str]]:
    """For each selected kernel, the patterns for the rest of an address.

    Without `--only`: the kernels given to `--impl`, else the user's own contracts, else all.
    """
    if settings.only and not _listed(settings.only):
        raise UsageError("--only names nothing: give a family, a kernel, an address or a glob")
    outside = list(map(kernel_of_impl, settings.impls))
    families = {name: contract.families for name, contract in contracts.items()}
    found: dict[str, list[str]] = {}
    for pattern in _listed(settings.only) or outside or list(own_contracts(settings)) or ["*"]:
        head, _, rest = pattern.partition("/")
        for name in kernels_matching(head, families):
            found.setdefault(name, []).append(rest.rstrip("/") or "*")
    if left_out := [name for name in outside if name not in found]:
        raise UsageError(f"--impl names {left_out[0]}, which --only leaves out")
    return found


def _every_case(contract: Contract, settings: Settings, matrices: dict[str, dict[str, tuple[int, int]]]) -> Selected:
    deep = settings.profile == "nightly"
    chips = _listed(settings.chips)
    if deep and not chips:
        # A real GPU checks its own limits at every launch. The emulator has none, so it needs a chip to stand for.
        chips = list(contract.chips) or _listed(read_project().chips) or [DEFAULT_CHIP] * (settings.device != "cuda")
    for chip in chips:
        if chip not in CHIPS:
            raise unknown("chip", chip, CHIPS)
    with blaming(f"the contract of {contract.name} failed"):
        planner = Planner(contract, deep=deep)
        cases = planner.plan(() if contract.needs_gpu else chips) + search(planner, settings.profile, settings.seed)
        cases += [case for file in matrices for case in weight_cases(planner, file, matrices[file])]
    return Selected(planner, list({case.address: case for case in cases}.values()))


def _matches(case: Case, pattern: str) -> bool:
    return pattern in ("*", case.gate) or fnmatchcase(f"{case.gate}/{case.name}".lower(), pattern)
