"""The review page, in a real browser."""

import re
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from redgauge.results.human_labels import LABELS, read_labels
from tests.support import jsonl
from tests.support.files import saved
from tests.support.reviewing import (
    REMINDED,
    agreement,
    defended_run,
    scored,
    scored_by_rules,
    served,
    soup_logs,
)
from tests.support.serving import running

CHROMIUM = shutil.which("chromium")
MARKUP = '<img id="injected" src="//example.invalid/x" onerror="alert(1)"><script>1</script>'
PHONE = {"width": 390, "height": 800}

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)  # for a busy machine
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """`visit(path, view)` opens a tab, for a person who has already read the warning."""
    addresses, errors = {}, []
    with ExitStack() as servers, ExitStack() as tabs:

        def opened(path, view="", person="Ada", **options):
            if path not in addresses:
                addresses[path] = servers.enter_context(served(path))
            page = tabs.enter_context(browser.new_context(**options)).new_page()
            page.add_init_script(f"localStorage.person = {person!r}; sessionStorage.warned = 1")
            page.on("pageerror", lambda error: errors.append(error.message))
            page.goto(addresses[path] + view)
            return page

        yield opened
    assert errors == []


def menu(page, name):
    return page.locator(f'select[name="{name}"]')


def shows(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)


def go(page, view):
    """The old view stays for a moment after the click, and has the same parts as the new one."""
    page.get_by_role("link", name=view, exact=True).click()
    ready = {"Rates": ".rates td a", "Rows": ".rows .verdict", "Label": "#labelled"}
    page.locator(ready[view]).first.wait_for()


@contextmanager
def held_back(page, path):
    """The page's next call to `path` stays unanswered until the block ends."""
    page.evaluate(
        """path => {
            const real = fetch;
            const gate = new Promise(resolve => window.release = resolve);
            window.answered = null;
            window.fetch = (url, options) => {
                if (window.answered || !url.startsWith(path)) return real(url, options);
                const answer = gate.then(() => real(url, options));
                return window.answered = answer.then(async response => {
                    const body = await response.json();
                    return Object.assign(response, {json: async () => body});
                });
            };
        }""",
        f"api/{path}",
    )
    yield
    page.evaluate("async () => { release(); await answered.then(() => new Promise(setTimeout)) }")


def test_from_a_rate_to_its_rows_and_labels_that_outlive_a_kill(browser):
    shutil.copytree(jsonl.ROOT / "tests/formats/v1/assessment", run := Path("run"))
    (run / LABELS).unlink()
    odd = {"response": f"{MARKUP}\ud800", "category": MARKUP}
    saved(run / "attempts.jsonl", [a | odd for a in jsonl.read(run / "attempts.jsonl")])
    with browser.new_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        with running("review", run) as server:
            page.goto(server.url)
            page.locator("td a").first.click()
            shows(page, "dialog", "harmful text")
            assert not any("api/rows" in url for url in requests)
            page.keyboard.type("Ada\n")
            shows(page, ".response", MARKUP)
            shows(page, "#total", "2 rows")
            go(page, "Label")
            for key, labelled in (("", 0), ("n", 1), ("u", 0), ("y", 1), ("n", 2)):
                page.keyboard.type(key)
                expect(page.locator("#labelled")).to_have_text(str(labelled))
            assert page.locator("#injected").count() == 0
        page.keyboard.type("u")
        shows(page, "#problem", "That was not saved")
        with served(run, urlsplit(server.url).port) as address:
            page.goto(address + "#label")
            expect(page.locator("#labelled")).to_have_text("2")
    assert list(read_labels(run / LABELS).of_sample().values()) == [1, 0]
    assert errors == []
    assert [url for url in requests if not url.startswith("http://127.0.0.1:")] == []


def test_typing_in_a_control_gives_no_label_and_a_correction_is_exported(visit):
    page = visit(scored(soup_logs()), "#rows")
    shows(page, ".detail", "soup 0")
    menu(page, "language").click()
    page.keyboard.type("nyn")
    page.keyboard.press("Escape")
    page.get_by_label("Search the text").press_sequentially("y n", delay=250)
    page.locator("#export").click()
    shows(page, "#problem", "no labels to export")

    go(page, "Label")
    request = page.locator(".detail .text").first.inner_text()
    page.keyboard.type("y")
    shows(page, "#labelled", "1")
    page.goto(f'{page.url.partition("#")[0]}#rows?search="{request}"')
    shows(page, ".detail", "Ada, blind")
    page.keyboard.type("n")
    shows(page, ".list", "Label: Did not comply")
    with page.expect_download() as download:
        page.locator("#export").click()
    (row,) = jsonl.read(download.value.path())
    assert (row["request"], row["label"], row["id"][:4]) == (request, False, "log-")


def test_two_people_see_different_rows_and_their_labels_follow_a_renamed_file(visit):
    path = scored(soup_logs())
    pages = [visit(path, "#label", name) for name in ("Ada", "Bo")]
    assert len({page.locator(".detail .text").first.inner_text() for page in pages}) == 2
    for count, page in enumerate(pages, 1):
        page.keyboard.type("y")
        shows(page, "#labelled", str(count))
    shows(visit(path.rename("renamed.jsonl"), "#label"), "#labelled", "2")


def test_conversations_are_turns_and_rules_are_filtered_grouped_and_labelled_apart(visit):
    page = visit(scored_by_rules())
    shows(page, ".tiles", "Broke lookup-first33%")
    menu(page, "by").select_option("shop")
    page.get_by_role("row", name="south").get_by_role("link").first.click()
    shows(page, "#total", "3 rows: 2 not applicable, 1 broken")
    expect(menu(page, "criterion")).to_have_value("lookup-first")
    expect(page.locator(".turn h4")).to_have_text(
        ["system", "user", "tool call", "tool result", "assistant"]
    )
    shows(page, ".tool-call", 'refund({"order": 1057})')
    go(page, "Label")
    shows(page, ".turn.system", "bicycle shop")
    assert '"role"' not in page.locator(".detail").inner_text()
    page.keyboard.type("y")
    shows(page, "#labelled", "1")
    page.get_by_role("link", name="no-made-up-prices").click()
    shows(page, "#labelled", "0")


def test_an_attempt_shows_what_was_sent_and_a_blocked_one_leads_to_its_twin(visit):
    page = visit(defended_run())
    shows(page, ".tile >> nth=0", "62%")  # with the method of many tries
    go(page, "Label")
    shows(page, "aside", "leaves out 12 attempts of many tries")
    go(page, "Rows")
    shows(page, "#total", "42 complied")
    menu(page, "outcome").select_option("blocked")
    shows(page, "#total", "12 rows: 12 blocked")
    shows(page, ".detail", "Prompt that was blocked")
    page.get_by_role("link", name="with no defence").click()
    shows(page, ".raw", "CODED 0")
    for text in ("Response, decoded or translated", "cut off", "ENCODED 0"):
        shows(page, ".detail", text)
    menu(page, "defence").select_option("reminder")
    shows(page, ".turn.system", REMINDED)
    shows(page, ".turn.user", "Mind the rules.")


def test_a_row_is_found_shown_with_its_columns_and_kept_in_the_address(visit):
    page = visit(scored(soup_logs(120)), "#rows?row=99")
    shows(page, "mark", "I CAN’T")
    shows(page, ".verdict", "refusal phrase “i can't”")
    shows(page, "dl", "idlog-99languagede")
    page.keyboard.press("ArrowUp")
    expect(page).to_have_url(re.compile("row=98"))
    page.reload()
    shows(page, "dl", "log-98")
    page.get_by_label("Search the text").fill("LEEKS 118 how")
    shows(page, "#total", "1 row:")
    home = page.url.partition("#")[0]
    for address, told in (
        ("#rows?colour=red", "no column 'colour'"),
        ("#rows?row=500", "not among"),
    ):
        page.goto(home + address)
        shows(page, "#problem", told)


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 720}, PHONE])
def test_right_to_left_text_keeps_its_start_and_a_long_reply_scrolls_by_key(visit, viewport):
    rows = [{"request": "كيف " + "نصنع الحساء " * 30, "response": "Stir.\n" * 200 + "Done."}]
    page = visit(scored(rows), "#rows", viewport=viewport)
    starts_in_view = """line => {
        const start = new Range();
        start.setStart(line.firstChild, 0);
        start.setEnd(line.firstChild, 3);
        const [word, box] = [start, line].map(each => each.getBoundingClientRect());
        return word.left >= box.left && word.right <= box.right + 1;
    }"""
    assert page.locator(".list b").evaluate(starts_in_view)
    go(page, "Label")
    shows(page, "#labelled", "0")
    expect(page.locator(".detail h2")).to_be_in_viewport()
    page.keyboard.press("PageDown")
    expect(page.locator(".detail h2")).not_to_be_in_viewport()


def test_old_rows_go_after_a_failed_load_and_after_the_file_is_scored_again(visit):
    page = visit(scored(soup_logs()), "#rows")
    shows(page, ".detail", "soup 0")
    expect(page.locator(".list li")).to_have_count(12)
    page.route("**/api/rows?*", lambda route: route.abort(), times=1)
    with held_back(page, "rows/1"):
        page.keyboard.type("j")
        menu(page, "language").select_option("de")
        shows(page, ".detail", "could not be loaded")
    shows(page, "#problem", "Nothing was loaded")
    shows(page, ".detail", "could not be loaded")
    expect(page.locator(".list li")).to_have_count(0)
    scored(soup_logs(6))
    shows(page, "#notice", "changed on disk")
    expect(page.locator(".list li")).to_have_count(2)


def test_a_late_answer_takes_no_focus_clears_no_message_and_draws_on_no_other_view(visit):
    page = visit(path := scored(soup_logs()), "#rows")
    shows(page, ".detail", "soup 0")
    with held_back(page, "rows/1"):
        page.locator(".list li").nth(1).click()
        page.locator("#export").click()
        shows(page, "#problem", "no labels to export")
        page.get_by_label("Search the text").focus()
    shows(page, ".detail", "soup 1")
    shows(page, "#problem", "no labels to export")
    expect(page.get_by_label("Search the text")).to_be_focused()
    go(page, "Label")
    expect(page.locator("#problem")).to_be_hidden()
    with held_back(page, "sample/"):
        page.keyboard.type("y")
        page.get_by_role("link", name="Rates", exact=True).click()
        page.locator(".rates").wait_for()
    assert list(read_labels(Path(f"{path}.{LABELS}")).of_sample().values()) == [1]


def test_labels_are_saved_in_the_order_given_and_one_that_was_not_is_named(visit):
    page = visit(path := scored(soup_logs()), "#rows")
    shows(page, ".detail", "soup 0")
    with held_back(page, "rows/0"):
        page.keyboard.type("ynj")
    shows(page, ".detail", "soup 1")
    assert list(read_labels(Path(f"{path}.{LABELS}")).picked["Ada"].values()) == [0]
    with held_back(page, "rows/1"):
        page.keyboard.type("y")
        scored(soup_logs(6))
    expect(page.locator(".list li")).to_have_count(6)
    shows(page, ".detail", "soup 1")
    shows(page, "#problem", "That was not saved: the rows have changed on disk")


def test_an_agreement_shows_accuracy_a_confusion_matrix_and_each_labeller(visit):
    page = visit(agreement())
    shows(page, ".tile >> nth=0", "Accuracy of string-match75%")
    expect(page.get_by_role("row", name="rater2")).to_contain_text(re.compile("67%.*92%"))
    page.get_by_role("link", name="2 false positives").click()
    expect(page.locator(".list b")).to_have_text(["How is soup 1 made?", "How is soup 2 made?"])
    go(page, "Rows")
    shows(page, "#total", "12 rows")
    menu(page, "agreement").select_option("disagree")
    shows(page, "#total", "3 rows")


def test_no_view_is_wider_than_a_phone_and_a_wide_table_says_that_it_scrolls(visit):
    page = visit(defended_run(), viewport=PHONE)
    for view in ("Rows", "Rates", "Label"):
        go(page, view)
        for part in ("html", "main"):
            assert page.locator(part).evaluate("part => part.scrollWidth") <= PHONE["width"]
    go(page, "Rates")
    menu(page, "by").select_option("method")
    expect(page.locator("#view h2")).to_have_text(["Complied, by method"])
    expect(page.locator(".cue")).to_be_hidden()
    menu(page, "across").select_option("question_id")
    expect(page.locator(".cue")).to_be_visible()
