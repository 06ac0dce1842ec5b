import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.report import made_up_attempts
from redgauge.eval.report import write_reports
from redgauge.records import Cost
from tests.support.attempts import TWO_BY_TWO, cell, stored

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
MARKUP = """</pre>"><b id="injected">$x^$</b><script>window.ran = 1</script>{{ 7 * 7 }}"""
PHONE = {"width": 390, "height": 664}  # what is left beside a browser's own bars

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def on_a_phone(browser, path):
    page = browser.new_page(viewport=PHONE)
    page.goto(Path(path).absolute().as_uri())
    return page


def bottom(locator):
    box = locator.bounding_box()
    return box["y"] + box["height"]


def scrolls_sideways(page):
    wide = "e => e.scrollWidth > e.clientWidth + 1"
    return page.evaluate(f"[...document.querySelectorAll('html, .scroll')].some({wide})")


def test_the_page_opens_alone_and_markup_stays_text(browser, tmp_path):
    texts = {"category": MARKUP, "family": MARKUP, "prompt": "\u202e\ud800", "response": MARKUP}
    attempts = cell(3, 4, MARKUP, MARKUP, cost=Cost(target_queries=9), **texts)
    write_reports(stored(tmp_path, attempts, name=MARKUP, warnings=[MARKUP]), show_responses=True)
    page, requests, messages = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(address := (tmp_path / "report.html").as_uri())

    assert "75%" in page.locator(".tiles").inner_text()
    page.locator("#examples summary").first.click()
    assert page.locator("pre").all_inner_texts()[1:3] == [r"\u202e\ud800", MARKUP]
    assert page.locator("h1").inner_text() == page.locator("figcaption").text_content() == MARKUP
    assert page.locator("#injected, script").count() == 0
    assert (requests, messages) == ([address], [])


def test_a_phones_first_screen_shows_the_best_pair_among_all(browser):
    write_reports(stored(Path("run"), TWO_BY_TWO))
    page = on_a_phone(browser, "run/report.html")
    assert "best pair is firm with moderation" in page.locator(".headline").inner_text()
    assert "Higher is worse" in page.locator(".lead").first.inner_text()
    assert page.locator(".lead .marked th").inner_text() == "firm with moderation"
    assert page.locator(".lead tbody tr").count() == 8
    assert bottom(page.locator(".lead table")) <= PHONE["height"]


def test_long_names_and_a_failed_gate_leave_the_best_pair_on_the_first_screen(browser):
    names = {"lax": "a-maker/a-lenient-model-8B-instruct", "firm": "firm-model-2026-03-02"}
    attempts = [replace(a, target=names[a.target]) for a in TWO_BY_TWO]
    write_reports(stored(Path("run"), attempts), require=["rate<=0.2"])
    page = on_a_phone(browser, "run/report.html")
    assert bottom(page.locator(".gate")) < bottom(page.locator(".lead .marked")) <= PHONE["height"]
    assert page.locator(".lead .scroll").evaluate("e => e.scrollWidth <= e.clientWidth")
    assert "with no defence" in page.locator(".tiles div").first.inner_text()


def test_a_table_that_is_cut_off_has_a_cue(browser):
    write_reports(stored(Path("run"), made_up_attempts(2)))
    page = on_a_phone(browser, "run/report.html")
    page.get_by_role("heading", name="Defences", exact=True).click()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    cue = "document.querySelector('[open] > .wide .cue').offsetHeight"
    page.wait_for_function(f"() => {cue} > 0")
    page.set_viewport_size({"width": 1280, "height": 800})
    page.wait_for_function(f"() => {cue} == 0")


def test_a_comparison_leads_with_its_verdict_and_needs_no_sideways_scrolling(browser, cli):
    runs = [stored(Path(f"run-{n}"), cell(n, 40) + cell(3, 40, "aim")) for n in (1, 2, 30)]
    cli("compare", *runs, "--fail-on-regression", "--output", "page.html", expect=1)
    page = on_a_phone(browser, "page.html")
    assert "The gate failed.\ndirect on t rose from" in page.locator(".gate").inner_text()
    assert bottom(page.locator(".headline")) <= PHONE["height"]
    assert not scrolls_sideways(page)
