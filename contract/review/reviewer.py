"""A whole review: survey both sides, run what changed, and compare."""

import json
import os
import pickle
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tf_contract.errors import UsageError
from tf_contract.naming import kernels_matching
from tf_contract.reports.record import KernelRecord, Run
from tf_contract.reports.review_record import KernelChange, Review, Weakening
from tf_contract.reports.storage import load
from tf_contract.reports.verdict import lacks_a_judgement
from tf_contract.review import outcomes, weakenings
from tf_contract.review.changes import Changes
from tf_contract.review.checkout import Checkout
from tf_contract.review.fingerprints import Fingerprint, Survey
from tf_contract.review.sides import Job, Scratch, Side
from tf_contract.review.uncovered import without_contract
from tf_contract.settings import Settings


def review(revision: str, settings: Settings, accepted: list[str], command: str) -> Review:
    clock = time.perf_counter()
    checkout = Checkout.around(Path.cwd())
    record = Review(revision, checkout.commit(revision), command)
    with tempfile.TemporaryDirectory(prefix="tf-contract-review-") as folder:
        scratch = Scratch(Path(folder).resolve())
        base = Side("base", checkout.root, scratch.folder / "base", settings)
        head = Side("head", checkout.root, checkout.root, settings)
        checkout.export(record.commit, base.tree, scratch.folder / "base-index")
        checkout.lend_generated(base.tree)
        checkout.copy_index(scratch.folder / "index")
        if not head.has_contracts and not base.has_contracts:
            raise UsageError("there is no contract to review: give --contracts, or list them in [tool.tf-contract]")
        changes = Changes(base, head, checkout.changed(base.tree, Path(settings.out).resolve()))
        try:
            _Reviewer(record, changes, scratch, checkout.files()).conduct()
        finally:
            scratch.stop()
    record.accept(accepted)
    record.seconds = round(time.perf_counter() - clock, 2)
    return record


class _Reviewer:
    def __init__(self, record: Review, changes: Changes, scratch: Scratch, files: set[str]) -> None:
        self.record, self.changes, self.scratch, self.files = record, changes, scratch, files
        self.base, self.head, self.settings = changes.base, changes.head, changes.head.asked

    def conduct(self) -> None:
        record = self.record
        waiting = [self._survey(side) for side in (self.head, self.base)]
        self.after, self.before = (wait() for wait in waiting)
        record.kernels = self._chosen(self._kernel_changes())
        record.weakenings += weakenings.new_known_findings(self.base.project.known, self.head.project.known)
        sides = self.base.tree, self.before.kernels.values(), self.head.tree, self.after.kernels.values()
        record.weakenings += without_contract(self.changes.files, *sides)
        held = self._run_all()
        before, after = _by_name(record.base), _by_name(record.head)
        for change in record.kernels:
            old, new = self.before.kernels.get(change.name), self.after.kernels.get(change.name)
            if old and new:
                chips = old.chips or self.base.project.chips, new.chips or self.head.project.chips
                record.weakenings += weakenings.dropped_chips(change.name, *chips)
            if change.code == "removed" and not change.renamed:
                record.weakenings.append(Weakening(f"no-contract:{change.name}", "its contract was removed"))
            elif change.runs and change.name in after:
                self._compare(change, before.get(change.name), after[change.name], held.get(change.name))

    def _survey(self, side: Side) -> Callable[[], Survey]:
        """Both sides under the running harness, so that their digests compare."""
        if not side.has_contracts:
            return Survey
        request, answer = (self.scratch.folder / f"{side.name}.{kind}" for kind in ("request", "survey"))
        settings = replace(side.settings, device="cpu")
        request.write_bytes(pickle.dumps((str(side.tree), settings, set(self.changes.files), answer)))
        job = side.start(
            self.scratch, "-m", "tf_contract.review.survey", str(request), own_harness=False, OMP_NUM_THREADS="1"
        )

        def wait() -> Survey:
            job.process.wait()
            if not answer.exists() and self.changes.harness:  # its contracts may need its own harness
                return self._listed(side)
            if not answer.exists():
                raise self._failure(f"cannot load the contracts of the {side.name}", job)
            survey: Survey = pickle.loads(answer.read_bytes())
            for kernel in survey.kernels.values():
                if kernel.outside and any(f"/{file}".endswith(f"/{kernel.outside}") for file in self.files):
                    raise UsageError(
                        f"on the {side.name}, {kernel.name} comes from another copy of {kernel.outside} than that "
                        "side's own: install the project with `pip install -e`, and name its files by relative paths"
                    )
            return survey

        return wait

    def _listed(self, side: Side) -> Survey:
        names = self.scratch.folder / f"{side.name}.names"
        job = side.start(self.scratch, "-c", _LIST, str(names), *side.settings.contract_files, own_harness=True)
        if job.process.wait():
            raise self._failure(f"cannot load the contracts of the {side.name}", job)
        why = f"the {side.name}'s contracts need the {side.name}'s harness"
        listed = json.loads(names.read_text())
        return Survey(
            {
                name: Fingerprint(name, families, target, {}, tuple(chips), opaque=why)
                for name, families, target, chips in listed
            }
        )

    def _failure(self, doing: str, job: Job) -> UsageError:
        return UsageError(f"{doing}: {self._local(job.last_words())}")

    def _local(self, text: str) -> str:
        """The base's folder will be gone by the time anyone reads this."""
        return text.replace(f"{self.base.tree}/", "")

    def _kernel_changes(self) -> list[KernelChange]:
        before, after = self.before.kernels, self.after.kernels
        found = [
            self.changes.of(before[name], kernel) if name in before else KernelChange(name, "new", ["it is new"])
            for name, kernel in after.items()
        ]
        for name, old in before.items():
            if name not in after:
                twins = (
                    each.name
                    for each in after.values()
                    if each.name not in before and not self.changes.harness and not self.changes.data and not old.opaque
                    if (each.checks, each.source, each.controls) == (old.checks, old.source, old.controls)
                )
                found.append(KernelChange(name, "removed", [], renamed=next(twins, "")))
        return found

    def _chosen(self, changes: list[KernelChange]) -> list[KernelChange]:
        kernels = self.before.kernels | self.after.kernels
        families = {name: kernel.families for name, kernel in kernels.items()}
        patterns = [part.strip().lower() for text in self.settings.only for part in text.split(",")]
        matching = {name for pattern in patterns for name in kernels_matching(pattern, families)}
        chosen = matching if patterns else set(kernels)
        self.record.left_out = [name for name in kernels if name not in chosen]
        return [change for change in changes if change.name in chosen]

    def _run_all(self) -> dict[str, KernelRecord]:
        """Run both sides. Gives the head's kernels under the base's contracts, where both changed."""
        running = [change for change in self.record.kernels if change.runs]
        old = [change for change in running if change.code != "new"]
        crossed = [change.name for change in old if change.kernel_changed and change.checks_changed]
        bridge = {
            "redirect": self.head.redirection(own_harness=True),
            "folder": str(self.head.folder),
            "contracts": self.head.settings.contract_files,
            "kernels": [(name, self.after.kernels[name].target) for name in crossed],
        }
        impls = tuple(f"{name}=tf_contract_head:kernel_{number}" for number, name in enumerate(crossed))
        plans = [
            ("the head", self.head, [each.name for each in running], (), Path(self.settings.out)),
            ("the base", self.base, [each.name for each in old], (), self.scratch.folder / "base-report"),
            ("the base's contracts on the head's kernels", self.base, crossed, impls, self.scratch.folder / "crossed"),
        ]
        plans = [plan for plan in plans if plan[2]]
        # On a GPU, the largest cases need all of its memory.
        together = self.settings.device == "cpu" or not (self.before.has_gpu or self.after.has_gpu)
        jobs = self.settings.jobs or (-(-len(os.sched_getaffinity(0)) // max(len(plans), 1)) if together else None)
        started = []
        for title, side, names, given, out in plans:
            print(f"running {title}: {', '.join(names)}", file=sys.stderr, flush=True)
            leading = ["--only", ",".join(names), "--out", str(out), *(["--jobs", str(jobs)] if jobs else [])]
            words = shlex.split(replace(side.settings, impls=given).command(*leading))[1:]
            started.append(
                side.start(
                    self.scratch, "-m", "tf_contract", *words, own_harness=True, TF_CONTRACT_HEAD=json.dumps(bridge)
                )
            )
            if not together:
                started[-1].process.wait()
        runs = [self._result(plan[0], job, plan[4]) for plan, job in zip(plans, started, strict=True)]
        self.record.head, self.record.base, held = [*runs, None, None, None][:3]
        if self.record.base:
            self.record.base.environment.commit = self.record.commit
        return _by_name(held)

    def _result(self, title: str, job: Job, out: Path) -> Run | None:
        job.process.wait()
        results = out / "results.json"
        if not results.exists():
            self.record.unjudged.append(str(self._failure(f"could not run {title}", job)))
            return None
        if out.is_relative_to(self.scratch.folder):
            results.write_text(self._local(results.read_text()))
        run = load(results)
        if run.partial:
            self.record.unjudged.append(f"the run of {title} was interrupted")
        for case in (
            case for kernel in run.kernels for case in kernel.cases if out.is_relative_to(self.scratch.folder)
        ):
            case.command, case.shrunk = "", None  # they would replay the head
        return run

    def _compare(
        self, change: KernelChange, before: KernelRecord | None, after: KernelRecord, held: KernelRecord | None
    ) -> None:
        record = self.record
        if lacks_a_judgement(after) or any(case.outcome == "error" for case in after.cases):
            reason = next((case.reason for case in after.cases if case.outcome == "error"), "no case of some gate ran")
            record.unjudged.append(f"{after.name}: {reason}")
        record.new_failures += outcomes.failures(before, after, new=True)
        record.old_failures += outcomes.failures(before, after, new=False)
        if change.code == "new" and all(each.renamed != change.name for each in record.kernels):
            record.weakenings += weakenings.of_new_kernel(after)
        if before is None:
            return
        asked, asks = self.before.kernels[after.name].procedures, self.after.kernels[after.name].procedures
        reworded = {at for at, procedure in asked.items() if asks.get(at, procedure) != procedure != "once or refuse"}
        record.weakenings += weakenings.of_contract(before, after, reworded)
        # Where only one of the kernel and its checks changed, a side's own run is that comparison.
        held = after if not change.checks_changed else held if change.kernel_changed else before
        if held:
            record.weakenings += weakenings.under_base_contract(before, after, held)
            record.fixes += outcomes.fixes(before, after, held)
            record.bounds += outcomes.bounds_used_more(before, held)


_LIST = """
import json, pathlib, sys
from tf_contract.registry import own_contracts
from tf_contract.settings import Settings
found = own_contracts(Settings(contract_files=tuple(sys.argv[2:]))).values()
listed = [(each.name, each.families, str(each.target), each.chips) for each in found]
pathlib.Path(sys.argv[1]).write_text(json.dumps(listed))
"""


def _by_name(run: Run | None) -> dict[str, KernelRecord]:
    return {kernel.name: kernel for kernel in run.kernels} if run else {}
