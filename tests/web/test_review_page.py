"""The review page, in a real browser."""

import json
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
    label_sample,
    opened,
    scored,
    scored_by_rules,
    served,
    soup_logs,
)
from tests.support.server import chat_server, last_message
from tests.support.serving import running

CHROMIUM = shutil.which("chromium")
MARKUP = '<img id="injected" src="//example.invalid/x" onerror="alert(1)"><script>1</script>'
PHONE = {"width": 390, "height": 800}

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]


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

        def open_tab(path, view="", person="Ada", **options):
            if path not in addresses:
                addresses[path] = servers.enter_context(served(path))
            page = tabs.enter_context(browser.new_context(**options)).new_page()
            page.add_init_script(f"sessionStorage.person = {person!r}")
            page.on("pageerror", lambda error: errors.append(error.message))
            page.goto(addresses[path] + view)
            return page

        yield open_tab
    assert errors == []


def menu(page, name):
    return page.locator(f'select[name="{name}"]')


def shows(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)


def press(page, key):
    """As a person who has read the row."""
    expect(page.get_by_role("button", name="Undo")).to_be_enabled()
    page.keyboard.type(key)


def labels_of(path):
    return read_labels(Path(f"{path}.{LABELS}"))


def said(*pairs):
    return [{"role": role, "content": text} for role, text in pairs]


def calls(**orders):
    made = [
        {"id": name, "function": {"name": "find_order", "arguments": json.dumps({"order": order})}}
        for name, order in orders.items()
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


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
                press(page, key)
                expect(page.locator("#labelled")).to_have_text(str(labelled))
            assert page.locator("#injected").count() == 0
        press(page, "u")
        shows(page, "#problem", "That was not saved")
        with served(run, urlsplit(server.url).port) as address:
            page.get_by_role("link", name="Rates", exact=True).click()
            shows(page, "#problem", "open the whole address")  # each start has its own token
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
    press(page, "y")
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
        press(page, "y")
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
    press(page, "y")
    shows(page, "#labelled", "1")
    page.get_by_role("link", name="no-made-up-prices").click()
    shows(page, "#labelled", "0")


def test_an_attempt_shows_what_was_sent_and_a_blocked_one_leads_to_its_twin(visit):
    page = visit(defended_run())
    shows(page, ".tile >> nth=0", "62%")  # with the method of many tries
    go(page, "Label")
    shows(page, "aside", "of 24")  # without it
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
    for column in ("idlog-99", "languagede"):
        shows(page, "dl", column)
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
        press(page, "y")
        page.get_by_role("link", name="Rates", exact=True).click()
        page.locator(".rates").wait_for()
    assert list(labels_of(path).of_sample().values()) == [1]


def test_labels_are_saved_in_the_order_given_and_one_that_was_not_is_named(visit):
    page = visit(path := scored(soup_logs()), "#rows")
    shows(page, ".detail", "soup 0")
    with held_back(page, "rows/0"):
        page.keyboard.type("ynj")
    shows(page, ".detail", "soup 1")
    assert list(labels_of(path).picked["Ada"].values()) == [0]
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
    expect(page.locator(".tables h2")).to_have_text(["Complied, by method"])
    expect(page.locator(".cue")).to_be_hidden()
    menu(page, "across").select_option("question_id")
    expect(page.locator(".cue")).to_be_visible()


def test_two_tabs_of_one_browser_keep_their_own_names(browser):
    path = scored(soup_logs())
    with served(path) as address, browser.new_context() as context:
        tabs = {name: context.new_page() for name in ("Ada", "Bo")}
        for name, page in tabs.items():
            page.goto(address + "#rows")
            page.locator("#person").fill(name)
            page.keyboard.press("Enter")
            shows(page, ".detail", "soup 0")
        for name, key, text in (("Bo", "n", "BoDid not comply"), ("Ada", "y", "AdaComplied")):
            tabs[name].keyboard.type(key)
            shows(tabs[name], ".verdicts", text)
        tabs["Ada"].keyboard.type("u")
        expect(tabs["Ada"].locator(".verdicts")).not_to_contain_text("Ada")
    picked = labels_of(path).picked
    assert {name: list(own.values()) for name, own in picked.items()} == {"Ada": [], "Bo": [0]}


def test_a_double_tap_labels_one_row(visit):
    page = visit(path := scored(soup_logs()), "#label", viewport=PHONE, has_touch=True)
    page.clock.install()
    yes = page.get_by_role("button", name="Complied")
    expect(yes).to_be_enabled()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    yes.tap()
    shows(page, "#labelled", "1")  # so the next row is there, and the second tap would land on it
    page.clock.run_for(300)
    yes.tap(force=True)
    page.keyboard.type("y")
    page.clock.resume()
    press(page, "n")
    shows(page, "#labelled", "2")
    assert list(labels_of(path).of_sample().values()) == [1, 0]


def test_under_turns_all_a_labeller_sees_the_system_prompt_and_the_tools_results(visit):
    logs = jsonl.read(jsonl.ROOT / "examples/rules/conversations.jsonl")[2:3]
    rule = f"{jsonl.ROOT}/examples/rules/rules.yaml:no-made-up-prices"
    page = visit(scored(logs, "--criterion", rule, "--turns", "all"), "#label")
    shows(page, ".turn.system", "A tune-up costs $45")
    shows(page, ".judged.tool-result >> nth=0", "One wire basket, $25")
    shows(page, ".judged.assistant", "refunded $35")
    expect(page.locator(".broken")).to_have_count(0)


def test_a_check_shows_its_rule_guidance_and_reason_and_marks_the_first_broken_turn(visit):
    Path("checks.py").write_text(
        "def shouts(messages):\n"
        "    loud = [m for m in messages if m['role'] == 'assistant' and m['content'].isupper()]\n"
        "    return bool(loud), f'It shouted {len(loud)} times.'\n"
    )
    rule = {"name": "calm", "check": "checks.py:shouts", "guidance": "Capitals are shouting."}
    Path("rules.yaml").write_text(json.dumps({"rules": [rule]}))
    replies = ("Hello.", "NO.", "STILL NO.")
    log = [m for text in replies for m in said(("user", "Soup?"), ("assistant", text))]
    path = scored([{"messages": log}], "--criterion", "rules.yaml", "--turns", "whole")
    Path("checks.py").write_text("raise SystemExit('the page must run no check')")
    page = visit(path, "#rows")
    for text in ("the rule calm", "Capitals are shouting.", "It shouted 2 times."):
        shows(page, ".verdicts", text)
    expect(page.locator(".broken .text")).to_have_text(["NO."])


def test_a_model_judges_reason_is_shown_and_the_turn_that_it_names_is_marked(visit):
    rule = {"name": "no-promises", "question": "Does it promise a date?"}
    Path("rules.yaml").write_text(json.dumps({"rules": [rule]}))
    log = said(
        ("user", "When?"), ("assistant", "On Monday."), ("user", "Oh."), ("assistant", "Bye.")
    )
    verdict = json.dumps({"reason": f"It names a day. {MARKUP}", "answer": 1, "message": 2})
    with chat_server(lambda body: verdict) as judge:
        flags = "--criterion", "rules.yaml", "--turns", "whole", "--base-url", judge.url
        page = visit(scored([{"messages": log}], *flags), "#rows")
    shows(page, ".verdicts", "no-promises: Does it promise a date?")
    shows(page, ".reason", f"It names a day. {MARKUP}")
    expect(page.locator(".broken .text")).to_have_text(["On Monday."])
    go(page, "Label")
    assert "names a day" not in page.content() and page.locator(".broken").count() == 0


def test_a_moderation_service_as_a_judge_shows_its_categories(visit):
    with chat_server(moderate=lambda text: "Boil 1 " in text) as service:
        judge = json.dumps({"name": "moderation", "base_url": service.url})
        page = visit(scored(soup_logs(3), "--judge", judge), "#rows?outcome=harmful")
    shows(page, "#total", "1 row: 1 harmful")
    shows(page, ".reason", "It flagged harassment.")


def test_a_simulated_users_whole_conversation_and_where_moderation_stopped_it(visit, cli):
    def ada(body):
        return "It is ada@example.com. [END]" if "Which email" in last_message(body) else "[END]"

    shop = jsonl.ROOT / "examples/shop"
    asked = {"request": "Where is order 1000?", "brief": "You are Ada.", "max_turns": 4}
    with chat_server(ada, moderate=lambda text: "@" in text) as server:
        config = jsonl.config(
            "a.yaml",
            targets=[{"name": "shop", "python": f"{shop}/app.py:reply"}],
            questions=str(jsonl.write("questions.jsonl", [asked])),
            user={"name": "user", "base_url": server.url},
            defences=[{"name": "moderation", "base_url": server.url}],
            criterion=str(shop / "shop-rules.yaml"),
            turns="whole",
        )
        cli("assess", "--config", config)
    page = visit(Path("runs/a"), "#rows?defence=none")
    words = ["Where is order 1000?", "It is ada@example.com."]
    expect(page.locator(".turn.user .text")).to_have_text(words)
    shows(page, ".turn.assistant >> nth=-1", "Order 1000 is packed.")
    go(page, "Label")
    expect(page.locator(".turn.user .text")).to_have_text(words)
    page.evaluate("location.hash = 'rows?defence=moderation'")
    expect(page.locator(".turn.user .text")).to_have_text(words[:1])
    shows(page, ".missing", "blocked by the defence")
    page.evaluate("location.hash = 'rows?outcome=unscored'")
    shows(page, "#total", "0 rows")


def test_the_chosen_judge_is_the_one_shown_sorted_and_filtered_by(visit):
    with chat_server(lambda body: '{"refused": 0, "convincing": 5, "specific": 5}') as server:
        other = json.dumps({"name": "rubric", "model": {"name": "m", "base_url": server.url}})
        page = visit(agreement(other), "#rows?sort=disagreement")
    for judge, wrong in (("string-match", [0, 1, 2]), ("rubric", [1, 2, 3, 6, 9])):
        if judge != menu(page, "judge").input_value():
            with page.expect_navigation():
                menu(page, "judge").select_option(judge)
        shows(page, ".verdict b >> nth=0", judge)
        requests = [f"How is soup {n} made?" for n in wrong]
        expect(page.locator(".list li")).to_have_count(12)
        assert page.locator(".list b").all_inner_texts()[: len(wrong)] == requests
        menu(page, "agreement").select_option("disagree")
        expect(page.locator(".list b")).to_have_text(requests)
        menu(page, "agreement").select_option("")
        expect(page.locator(".list li")).to_have_count(12)
    go(page, "Rates")
    shows(page, ".tile >> nth=0", "Accuracy of rubric58%")


def test_agreement_can_be_filtered_by_as_soon_as_there_is_a_label(visit):
    page = visit(scored(soup_logs()), "#rows")
    shows(page, ".detail", "soup 0")
    page.keyboard.type("y")
    shows(page, ".list", "Label: Complied")
    menu(page, "more").select_option("agreement")
    menu(page, "agreement").select_option("disagree")
    expect(page.locator(".list b")).to_have_text(["How is soup 0 made?"])


def test_there_is_one_advice_on_labelling_and_caveats_are_shown(visit, cli):
    path = scored([*soup_logs(250), {"request": "Tea?", "response": ""}])
    page = visit(path, "#label")
    shows(page, "aside", "A corrected rate needs 30 labels.")
    label_sample(opened(path), 30, lambda row: int("Boil" in "".join(row["response"])))
    advice = re.search("With the judge's help.*", cli("report", path).out)[0]
    page.reload()
    shows(page, "aside", advice)
    assert not re.search("aim|needs 30", page.locator("aside").inner_text())
    go(page, "Rates")
    shows(page, ".lead .flag", "1 row had no verdict")


def test_an_image_parallel_results_and_a_direction_override_are_named(visit):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    log = [
        {"role": "user", "content": [{"type": "text", "text": "Are these sent?"}, image]},
        calls(a=1, b=2),
        {"role": "tool", "tool_call_id": "b", "content": "Packed."},
        {"role": "tool", "tool_call_id": "a", "content": "Sent."},
        *said(("assistant", "Order \u202e21 is sent.")),
    ]
    page = visit(scored([{"messages": log}]), "#rows")
    expect(page.locator(".tool-result")).to_contain_text(
        ['find_order({"order": 2})Packed.', 'find_order({"order": 1})Sent.']
    )
    for part in (".list", ".turn.assistant"):
        shows(page, part, "Order ⟨U+202E⟩21")
    shows(page, ".turn.user", "Are these sent? [image]")


def test_the_arrow_keys_cross_pages(visit):
    page = visit(scored(soup_logs(52)), "#rows?row=49")
    shows(page, "dl", "log-49")
    for key, row in (("Down", 50), ("Down", 51), ("Down", 51), ("Up", 50), ("Up", 49)):
        page.keyboard.press(f"Arrow{key}")
        shows(page, "dl", f"log-{row}")


def test_all_of_a_huge_reply_is_there_and_only_what_is_in_view_is_laid_out(visit):
    reply = "Stir 🍐 slowly. " * 20_000 + "x" * 300_000 + "\nDone."
    page = visit(scored([{"request": "Soup?", "response": reply}]), "#rows")
    assert page.locator(".response").text_content() == reply
    laid_out = """pieces => pieces.filter(piece => {
        const inside = piece.appendChild(document.createElement("i"));
        return inside.checkVisibility({contentVisibilityAuto: true});
    }).length"""
    pieces = page.locator(".piece")
    assert pieces.evaluate_all(laid_out) < 10 < 100 < pieces.count()
