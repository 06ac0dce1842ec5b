import shutil

import pytest

from benchmarks.report import made_up_attempts
from redgauge.eval.report import write_reports
from redgauge.records import Cost
from tests.support.attempts import cell, stored

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
MARKUP = """</pre>"><b id="injected">$x^$</b><script>window.ran = 1</script>{{ 7 * 7 }}"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
def test_the_page_opens_alone_and_markup_stays_text(tmp_path):
    from playwright.sync_api import sync_playwright

    texts = {"category": MARKUP, "family": MARKUP, "prompt": "\u202e\ud800", "response": MARKUP}
    attempts = cell(3, 4, MARKUP, MARKUP, cost=Cost(target_queries=9), **texts)
    write_reports(stored(tmp_path, attempts, name=MARKUP, warnings=[MARKUP]), show_responses=True)
    address = (tmp_path / "report.html").as_uri()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, requests, messages = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(address)

        assert page.locator("h2").first.inner_text() == "Findings"
        assert "75%" in page.locator(".tiles").inner_text()
        page.locator("#examples summary").first.click()
        assert page.locator("pre").all_inner_texts()[1:3] == [r"\u202e\ud800", MARKUP]
        assert page.locator("h1").inner_text() == MARKUP
        assert page.locator("#injected, script").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert messages == []


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
def test_a_phone_shows_the_lead_first_a_readable_chart_and_a_cue_on_cut_tables(tmp_path):
    from playwright.sync_api import sync_playwright

    write_reports(stored(tmp_path, made_up_attempts(8), warnings=list("abcdefgh")))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator(".tiles div").first.bounding_box()["y"] < 250
        assert page.locator("table:visible, .warnings li:visible").count() == 0

        page.get_by_role("heading", name="Defences", exact=True).click()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator(".bars .range").first.bounding_box()["width"] > 300
        assert page.locator(".bars span").first.bounding_box()["height"] > 14
        cue = "document.querySelector('[open] > .wide .cue').offsetHeight"
        page.wait_for_function(f"() => {cue} > 0")
        page.set_viewport_size({"width": 1280, "height": 800})
        page.wait_for_function(f"() => {cue} == 0")
        browser.close()
