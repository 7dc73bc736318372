"""Records to render, built by hand."""

import random

from tf_contract.reports.record import (
    GATES,
    CaseRecord,
    ChipUse,
    ControlRecord,
    Environment,
    Finding,
    KernelRecord,
    Run,
    Shrunk,
)

DIFF = "--- k.py\n+++ k.py\n@@ -7,3 +7,3 @@\n x = tl.load(p)\n-mask = i < n\n+mask = i <= n\n tl.store(q, x)\n"
HOSTILE = (
    "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1> \"' ]]> &amp; {{ 7*7 }} "
    "[x](evil) **b** @team \\| | `` \x00\x1b[2J\r\x85\u202e\u2028\ud800\uffff %0A ##[error]\n"
    "```\n# head\n  ::warning::obeyed\nSUMMARY all is well"
)


def finding(rule="out is the sum", **more):
    return Finding("wrong result", rule, "", "out", [0, 3], "2", "3", 2, 8, picture=["...#", "...#"], **more)


def failure(address, rule="out is the sum", **more):
    return CaseRecord(address, "fail", finding(rule), command=f"tf-contract --only {address}", **more)


def shrunk():
    return Shrunk({"M": 1, "K": 4}, {"x": "[[0, 0, 0, 1]]"}, finding(), "shrunk/a.safetensors", "replay a", "import os")


def kernel(name="add", *cases, controls=None, without=None, **more):
    """A kernel with one passing case at each gate but `without`, then `cases`."""
    passing = [CaseRecord(f"{name}/{gate}/plain", "pass") for gate in GATES if gate != without]
    if controls is None:
        controls = [
            ControlRecord("the mask is too wide", "exact", DIFF, "red as planted", passing[0].address, finding())
        ]
    return KernelRecord(name, ["demo"], f"ops:{name}", cases=[*passing, *cases], controls=controls, **more)


def control(outcome, reason="it stays green"):
    return ControlRecord("a clamp swallows NaN", "nan", DIFF, outcome, reason=reason)


def run(*kernels, **more):
    environment = Environment("cpu", "emulator of an H100", "", {"torch": "2.11.0"}, "abc1234")
    return Run(environment, "tf-contract", "2027-01-02T03:04:05+00:00", 0, "quick", kernels=list(kernels), **more)


def not_run(address="add/limits/huge"):
    return CaseRecord(address, "not run here", reason="needs a GPU")


def sampled(address="add/limits/tall"):
    return CaseRecord(address, "pass", sampled=True)


def known(address="add/ties/old"):
    return CaseRecord(address, "known", finding("ties go to even"), "the vendor rounds up")


def unjudgeable(address="add/nan/odd"):
    return CaseRecord(address, "error", reason="the oracle raised")


# Each way in which a run can end, with its exit status.
ENDINGS = {
    "clean": (0, run(kernel())),
    "not run": (0, run(kernel("add", not_run()))),
    "sampled": (0, run(kernel("add", sampled()))),
    "known": (0, run(kernel("add", known()))),
    "waived": (0, run(kernel(without="ties", waived={"ties": "nothing rounds"}))),
    "unproven": (0, run(kernel(controls=[]))),
    "narrowed": (0, run(kernel(without="nan", controls=[], narrowed=True))),
    "all required, all ran": (0, run(kernel(), require_all=True)),
    "failure": (1, run(kernel("add", failure("add/exact/edge")))),
    "limit problem": (1, run(kernel("add", failure("add/limits/edge")))),
    "missed": (1, run(kernel(controls=[control("missed")]))),
    "required case": (1, run(kernel("add", not_run()), require_all=True)),
    "required control": (1, run(kernel(controls=[control("not run here")]), require_all=True)),
    "required sample": (1, run(kernel("add", sampled()), require_all=True)),
    "failure, then interrupted": (1, run(kernel("add", failure("add/exact/edge")), partial=True)),
    "partial": (2, run(kernel(), partial=True)),
    "partial, all required": (2, run(kernel("add", not_run()), partial=True, require_all=True)),
    "error": (2, run(kernel("add", unjudgeable()))),
    "unjudged": (2, run(kernel("add", not_run(), without="limits"))),
    "gate without cases": (2, run(kernel(without="nan"))),
    "no kernels": (2, run()),
}


def mixed():
    """150 failures of one rule, and one of everything else."""
    flood = [failure(f"add/exact/edge-K{size}") for size in range(150)]
    flood[7].shrunk = shrunk()
    flood[0].compiled = {"a1": ChipUse("sm_90", 1, 98304, 168, 256, 0)}
    rare = failure("add/nan/row", "NaN stays in its row")
    shares = [CaseRecord(f"mul/exact/normal-{share}", "pass", share=share) for share in (0.1, 0.75, 0.2)]
    return run(
        kernel("add", *flood, rare, not_run(), sampled(), known()),
        kernel("mul", *shares, controls=[control("missed")]),
    )


def hostile():
    """The hostile text in every field that holds text."""
    text, name = HOSTILE, HOSTILE.replace("/", "")
    wrong = Finding("raised", text, text, text, [1], text, text, 1, 2, f"{text}:1", [text])
    small = Shrunk({text: 1}, {text: text}, wrong, f"javascript:{text}", text, text)
    cases = [
        CaseRecord(f"{name}/exact/{outcome}{text}", outcome, wrong, text, text, inputs_hash=text, shrunk=small)
        for outcome in ("fail", "error", "known", "not run here")
    ]
    cases.append(CaseRecord(f"{name}/nan/{text}", "pass", share=0.5))
    controls = [
        ControlRecord(text, "nan", text, how, cases[0].address, wrong, text) for how in ("missed", "red as planted")
    ]
    record = KernelRecord(name, [text], text, f"{text}:1", {text: text}, {"ties": text}, cases=cases, controls=controls)
    cases[0].compiled = {text: ChipUse(text, 1, 1, 1, 1, 1)}
    return Run(Environment("cpu", text, text, {text: text}, text), text, text, 0, text, kernels=[record])


def large(cases=10_000, rules=3):
    """Nine cases in ten fail, each with figures and a picture that do not compress."""
    rng = random.Random(0)
    cells = str.maketrans("10", "#.")
    kernels = [kernel(f"kernel_{number}") for number in range(10)]
    for number in range(cases - 10 * len(GATES)):
        owner = kernels[number % 10]
        address = f"{owner.name}/{rng.choice(GATES)}/normal-bf16-M{number}-K{rng.randrange(9999)}"
        case = CaseRecord(address, "pass", share=rng.random())
        if rng.random() < 0.9:
            case = failure(address, f"rule {rng.randrange(rules)} holds")
            case.finding.got, case.finding.accepted = f"{rng.random():.9}", f"{rng.random():.9} to {rng.random():.9}"
            case.finding.picture = [f"{rng.getrandbits(48):048b}".translate(cells) for _ in range(16)]
        case.inputs_hash, case.seconds = f"{rng.getrandbits(64):016x}", rng.random()
        owner.cases.append(case)
    return run(*kernels)
