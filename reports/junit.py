"""`junit.xml`: a suite for each kernel, and a test for each case and control. It is red when the exit status is."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from tf_contract.reports.digest import Digest
from tf_contract.reports.gaps import PARTIAL, SAMPLED, kernel_gaps
from tf_contract.reports.record import CaseRecord, ControlRecord, KernelRecord, Run
from tf_contract.reports.standing import case_standing
from tf_contract.reports.tables import Row
from tf_contract.reports.text import clipped, visible
from tf_contract.reports.verdict import Verdict

LONGEST_MESSAGE, LONGEST_TEXT = 500, 8000

Result = Literal["passed", "failure", "error", "skipped"]


class _Test(NamedTuple):
    group: str
    name: str
    result: Result
    message: str = ""
    text: str = ""
    seconds: float = 0.0


def _case(kernel: KernelRecord, case: CaseRecord, left_out: Result) -> _Test:
    standing = case_standing(case)
    results: dict[str, Result] = {"pass": "passed", "fail": "failure", "error": "error", "known": "skipped"}
    message = ": ".join(str(part) for part in (case.reason, case.finding) if part)
    if standing in ("known", "not run", "sampled"):
        message = f"{standing}: {message or (SAMPLED if case.sampled else 'no reason was recorded')}"
    commands = [f"repeat: {case.command}"] if case.command else []
    commands += [f"replay: {case.shrunk.command}"] if case.shrunk else []
    result = results.get(standing, left_out)
    return _Test(f"{kernel.name}.{case.gate}", case.address, result, message, "\n".join(commands), case.seconds)


def _control(kernel: KernelRecord, control: ControlRecord, left_out: Result) -> _Test:
    results: dict[str, Result] = {"red as planted": "passed", "missed": "failure", "not run here": left_out}
    name, message = f"{kernel.name}/{control.gate}: {control.name}", f"{control.outcome}: {control.reason}"
    return _Test(f"{kernel.name}.controls", name, results[control.outcome], message, control.diff)


def _kernel_tests(row: Row, left_out: Result) -> Iterator[_Test]:
    kernel = row.kernel
    yield from (_case(kernel, case, left_out) for case in kernel.cases)
    yield from (_control(kernel, control, left_out) for control in kernel.controls)
    for gap in kernel_gaps(row):
        result: Result = "error" if gap.word == "unjudged" else "skipped"
        yield _Test(f"{kernel.name}.contract", f"{gap.subject} is {gap.word}", result, f"{gap.word}: {gap.reason}")


def _run_tests(run: Run, result: Verdict, tests: list[_Test]) -> Iterator[_Test]:
    """Whatever sets the exit status and belongs to no kernel."""
    if run.partial:
        yield _Test("run", "the run finished", "error", PARTIAL)
    elif result.status and not any(test.result in ("failure", "error") for test in tests):
        yield _Test("run", "the verdict", "failure" if result.status == 1 else "error", result.headline, result.caveats)


def _counts(tests: list[_Test]) -> dict[str, str]:
    results = Counter(test.result for test in tests)
    counts = {"failures": results["failure"], "errors": results["error"], "skipped": results["skipped"]}
    return {"tests": str(len(tests))} | {name: str(count) for name, count in counts.items()}


def _add_suite(root: Element, name: str, tests: list[_Test], started: str) -> None:
    seconds = f"{sum(test.seconds for test in tests):.3f}"
    suite = SubElement(root, "testsuite", _counts(tests), name=visible(name), time=seconds, timestamp=visible(started))
    for test in tests:
        names = {"classname": visible(test.group), "name": visible(test.name)}
        element = SubElement(suite, "testcase", names, time=f"{test.seconds:.3f}")
        if test.result != "passed":
            result = SubElement(element, test.result, message=visible(clipped(test.message, LONGEST_MESSAGE)))
            result.text = visible(clipped(f"{test.message}\n{test.text}".rstrip(), LONGEST_TEXT))


def render_junit(digest: Digest) -> str:
    run, result = digest.run, digest.verdict
    # Status 2 means that nothing is known to have failed, even under --require-all.
    left_out: Result = "failure" if run.require_all and result.status == 1 else "skipped"
    suites = [(row.kernel.name, list(_kernel_tests(row, left_out))) for row in digest.matrix]
    tests = [test for _, suite in suites for test in suite]
    if own := list(_run_tests(run, result, tests)):
        suites.append(("tf-contract", own))
    root = Element("testsuites", _counts(tests + own), name="tf-contract", time=f"{run.seconds:.3f}")
    for name, suite in suites:
        _add_suite(root, name, suite, run.started)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
