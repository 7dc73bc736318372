"""`index.html`, opened from disk as its readers open it."""

import shutil

import pytest
from made_up_runs import ENDINGS, hostile, large, mixed

from tf_contract.reports.digest import Digest
from tf_contract.reports.page import render_page

playwright = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")
expect = playwright.expect

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def tab():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]).new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a record's page. Any script error, or request for another file, fails the test."""
    complaints = []
    listeners = {
        "pageerror": lambda error: complaints.append(error),
        "console": lambda message: complaints.append(message.text),
        "request": lambda request: request.is_navigation_request() or complaints.append(request.url),
    }

    def show(record, width=1200):
        (tmp_path / "index.html").write_bytes(render_page(Digest(record)).encode())
        tab.set_viewport_size({"width": width, "height": 700})
        tab.goto((tmp_path / "index.html").as_uri())
        expect(tab.locator("#count")).to_contain_text(" cases")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not complaints


def listed(page):
    return page.locator("#list .address")


def test_the_page_reads_from_the_verdict_down(show):
    page = show(mixed())
    sections = ["Fail", "Findings", "Gates", "Controls", "Share of the bound used", "Chips", "Cases", "Run"]
    expect(page.locator("h1, h2")).to_have_text(sections)
    expect(page.locator(".finding .title")).to_have_text(
        ["add out is the sum", "add NaN stays in its row", "mul a clamp swallows NaN", "add the vendor rounds up"]
    )
    expect(page.locator(".bound").last).to_have_text("mul 75% mul/exact/normal-0.75 · median 20% over 3 cases")
    expect(page.get_by_role("row", name="add sm_90 1 98,304 168 256 0")).to_be_visible()
    page.get_by_role("link", name="1 caught").click()
    control = page.locator("#controls-1 .beside")
    expect(control.locator(".added mark")).to_have_text("=")
    expect(control.get_by_role("link", name="add/exact/plain")).to_be_visible()


def test_search_and_filters(show):
    page = show(mixed())
    page.get_by_label("Search cases").fill("ITS row")
    expect(listed(page)).to_have_text(["add/nan/row"])
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#count")).to_have_text("167 of 167 cases")
    page.select_option("[name=gate]", "limits")
    page.select_option("[name=kernel]", "add")
    expect(listed(page)).to_have_text(["add/limits/huge", "add/limits/tall", "add/limits/plain"])
    page.select_option("[name=standing]", "pass")
    page.reload()
    expect(listed(page)).to_have_text(["add/limits/plain"])


def test_links_lead_to_groups_and_cases(show):
    page = show(mixed())
    page.get_by_role("link", name="All 150 cases").click()
    expect(page.locator("#count")).to_contain_text("150 of 167")
    page.get_by_role("button", name="Show more").click()
    expect(listed(page)).to_have_count(150)
    listed(page).nth(7).click()
    page.get_by_role("link", name="Link to this case").click()
    assert page.url.endswith("#case=add/exact/edge-K7")
    page.reload()
    case = page.locator("#list")
    expect(listed(page)).to_be_in_viewport()
    expect(case.locator(".command code")).to_have_text(["tf-contract --only add/exact/edge-K7", "replay a"])
    expect(case.get_by_text("[[0, 0, 0, 1]]")).to_be_visible()
    expect(case.locator(".file a")).to_have_attribute("href", "./shrunk/a.safetensors")
    expect(case.locator(".cells").first.locator("i")).to_have_class(["", "", "", "wrong"] * 2)
    page.goto(page.url + "-gone")
    expect(page.locator("#count")).to_have_text("This run has no case add/exact/edge-K7-gone")


def test_the_keyboard_is_enough(show):
    page = show(mixed())
    page.keyboard.type("/mul/exact")
    expect(listed(page)).to_have_count(4)
    for key in ("ArrowDown", "j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#list [open]")).to_contain_text("Bound used75%")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(listed(page)).to_have_text(["mul/exact/normal-0.75"])
    page.keyboard.press("Escape")
    expect(page.locator("#count")).to_have_text("167 of 167 cases")
    expect(page.get_by_label("Search cases")).to_be_focused()


def is_green(locator):
    red, green, blue = locator.evaluate(r"node => getComputedStyle(node).color.match(/\d+/g).map(Number)")
    return green > max(red, blue)


@pytest.mark.parametrize("word", ["not run", "sampled", "waived", "unjudged", "unproven", "narrowed", "partial"])
def test_what_was_not_checked_is_on_the_first_screen_and_never_green(show, word):
    page = show(ENDINGS[word][1])
    tag, cell = page.locator(f"#verdict .tag[data-is='{word}']"), page.locator("#gates td").get_by_text(word).first
    expect(tag).to_be_in_viewport()
    expect(page.locator("h1")).not_to_have_text("Pass")
    assert not is_green(tag)
    assert not is_green(cell)


def test_a_whole_pass_is_green(show):
    headline = show(ENDINGS["clean"][1]).locator("h1")
    expect(headline).to_have_text("Pass")
    assert is_green(headline)


def test_hostile_text_stays_text_and_fits_a_phone(show):
    page = show(hostile(), width=360)
    page.locator("#findings .address").first.click()
    expect(page.locator("#list [open] .command").first).to_contain_text("</script><script>window.hacked=1")
    expect(listed(page)).to_contain_text([r"\x00\x1b[2J\r\x85\u202e\u2028\ud800\uffff"])
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert page.evaluate("[...document.links].every(link => link.protocol === 'file:')")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_ten_thousand_cases_that_mostly_fail(show, tmp_path):
    record = large()
    page = show(record)
    assert (tmp_path / "index.html").stat().st_size < 2_000_000
    expect(page.locator("#count")).to_have_text("10,000 of 10,000 cases")
    expect(listed(page)).to_have_count(25)
    failures = [case for case in record.kernels[-1].cases if case.finding]
    for case, detail in ((failures[20], failures[20].finding.got), (failures[-1], "They are in results.json")):
        page.get_by_label("Search cases").fill(case.address)
        listed(page).click()
        expect(page.locator("#list")).to_contain_text(detail)
