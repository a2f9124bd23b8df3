import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from foldline import Session
from foldline.testing import Call, Provider, Reply
from tests import corpus
from tests.agents import Agent, busy, client_for, output
from tests.cli.commands import HOSTILE, NEEDLE, RAW, foldline, record
from tests.testing.clients import each_format


def visit(page, address):
    page.goto(address)
    page.wait_for_selector("main[aria-busy=false]")


def replayed(page, tmp_path, *arguments):
    assert foldline("replay", *arguments, "--html", tmp_path / "report.html").code == 0
    visit(page, (tmp_path / "report.html").as_uri())


def pane(page, title):
    return page.locator(".pane", has=page.get_by_role("heading", name=title))


def select(page, call):
    page.get_by_label("Call number").fill(str(call))
    page.keyboard.press("Enter")


def verdict(page, text):
    page.get_by_role("searchbox").fill(text)
    return page.get_by_role("status")


def first_fold():
    return foldline("show", "--fold", 1, "--json").json


def test_a_file_opens_with_no_request_and_no_complaint(page, tmp_path):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    replayed(page, tmp_path)
    own = foldline("replay", "--json").json["totals"]["foldline"]
    expect(page.locator(".figures")).to_contain_text(f"${own['dollars']:.2f}")
    expect(page.locator(".flag")).to_have_count(own["rewrites"])
    for drawn in ("result", "checkpoint", "line-whole", "line-window", "cached", "hits"):
        assert page.locator(f".plot path.{drawn}").bounding_box()["width"] > 1000
    assert requests == [page.url.partition("#")[0]] and not complaints


def test_clicking_a_call_shows_its_request_and_a_reload_keeps_it(page, url):
    record()
    visit(page, url)
    area = page.locator(".plot path.result").bounding_box()
    page.mouse.click(area["x"] + area["width"] * 2.5 / 24, area["y"] + area["height"] / 2)
    request = pane(page, "What the model saw")
    expect(request.locator(".number:not(:empty)")).to_have_text(["m1", "m2", "m3", "m4", "m5"])
    request.locator("[data-number='3'] summary").click()
    expect(request.locator("pre")).to_contain_text(NEEDLE)
    expect(pane(page, "What came next")).to_contain_text("src/part_3.py")
    page.wait_for_url("**call=3*")
    page.reload()
    expect(page.get_by_label("Call number")).to_have_value("3")


def test_a_checkpoint_stands_beside_the_span_that_it_replaced(page, url):
    record()
    visit(page, url)
    page.locator(".flag[data-fold='1'] circle").click()
    checkpoint, span = pane(page, "The checkpoint"), pane(page, "What it replaced")
    expect(checkpoint).to_contain_text("## Next step")
    expect(span.locator(".message")).to_have_count(len(first_fold()["replaced"]))
    left, right = checkpoint.bounding_box(), span.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]


def test_search_tells_whether_a_fold_was_the_cause(page, url):
    record()
    call = first_fold()["call"]
    visit(page, url)
    answer = verdict(page, "TURBINE  vibrates")
    expect(answer).to_contain_text(
        f"Out of view at call 24. It was taken out by fold 1. The model last saw it at call {call - 1}."
    )
    expect(page.locator(".message", has_text="turbine")).to_contain_text("taken out by fold 1")
    answer.get_by_role("button", name=f"call {call - 1}").click()
    expect(answer).to_contain_text(f"In view at call {call - 1}.")
    select(page, 1)
    expect(answer).to_contain_text("Not yet said at call 1. It first comes up at call 2.")
    expect(verdict(page, "(zeppelin[\\")).to_contain_text("Not on record.")
    expect(verdict(page, "be careful")).to_contain_text("It stands in the instructions.")


def test_search_tells_a_spill_from_a_fold(page, url):
    record(steps=3, strategy="hybrid", planted=f"{output(1, 3000)}\n{NEEDLE}\n{output(2, 3000)}")
    visit(page, url)
    expect(verdict(page, NEEDLE)).to_contain_text("on arrival, so the model never saw it")


@each_format
def test_a_proxied_session_shows_an_undone_fold_and_recall(page, url, format):
    def script(request):
        asks = request.last_user_text == "Look it up." and "foldline_search" not in [
            r.name for r in request.results
        ]
        return Reply(calls=[Call("foldline_search", {"query": "turbine"})]) if asks else busy(request)

    with Provider(script=script) as provider, client_for("serve", format, provider, window=32_000) as client:
        agent = Agent(format, client).step(NEEDLE).work(5)
        foldline("compact", "last")
        agent.step()
        foldline("undo", "last")
        agent.say("Look it up.").work(2)
    visit(page, url)
    expect(pane(page, "What the model saw")).to_contain_text("result foldline_search")
    expect(page.locator(".flag.undone")).to_have_count(1)
    answer = verdict(page, NEEDLE)
    expect(answer).to_contain_text("In view at call 9.")
    select(page, 7)
    expect(answer).to_contain_text("taken out by digest 1")


def test_it_can_be_used_with_the_keyboard_alone(page, url):
    record()
    call = first_fold()["call"]
    visit(page, url)
    slider = page.get_by_role("slider")
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(slider).to_be_focused()
    for key, number in (
        ("Home", 1),
        ("ArrowRight", 2),
        ("PageDown", call),
        ("ArrowLeft", call - 1),
        ("End", 24),
    ):
        page.keyboard.press(key)
        expect(slider).to_have_attribute("aria-valuenow", str(number))
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(pane(page, "The checkpoint")).to_be_visible()
    page.keyboard.type("/turbine")
    expect(page.get_by_role("status")).to_contain_text("Out of view")


@pytest.mark.parametrize("way", ["served", "file"])
def test_markup_and_escapes_show_as_text(page, url, tmp_path, way):
    record(HOSTILE, task=HOSTILE, planted=HOSTILE, model=HOSTILE)
    if way == "served":
        visit(page, url)
    else:
        foldline("export", "-o", tmp_path / "<b>run.json")
        replayed(page, tmp_path, tmp_path / "<b>run.json", "--window", 8000)
    expect(page.locator("h1")).to_contain_text("</script><script>window.broken=1</script><!-- <img src=x")
    expect(page.locator("h1")).to_contain_text(r"\x1b[2J \x9b \u202egnp.exe $data")
    expect(verdict(page, "<img src=x")).to_contain_text("In view")
    page.locator(".flag[data-fold='1'] circle").click()
    for tab in ("Request", "Folds", "Search"):
        page.get_by_role("tab", name=tab).click()
        page.locator("details").evaluate_all("rows => rows.forEach(row => row.open = true)")
        expect(page.locator("pre", has_text="onerror").first).to_be_visible()
        assert not set(RAW) & set(page.locator("main").text_content() + page.title())
        assert page.locator("img, main script").count() == 0 and page.evaluate("window.broken") is None


def test_several_sessions_are_listed_a_page_at_a_time(page, url):
    for number in range(52):
        record(f"run/{number} #&", steps=1, task=f"Task {number}.")
    visit(page, url)
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("button", name="Show older sessions").click()
    page.get_by_role("link", name="Task 0.").click()
    expect(page.locator("h1")).to_have_text("Task 0.")
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator("h1")).to_have_text("Sessions")


def test_a_file_of_several_transcripts_lists_them(page, tmp_path):
    for name in ("one", "two"):
        messages = [{"role": "user", "content": f"Task {name}."}, {"role": "assistant", "content": "Done."}]
        (tmp_path / f"{name}.json").write_text(json.dumps(messages))
    replayed(page, tmp_path, tmp_path)
    page.get_by_role("link", name="Task two.").click()
    expect(pane(page, "What the model saw")).to_contain_text("Task two.")
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(2)


def test_an_empty_store_a_session_without_calls_and_a_missing_one_say_so(page, url):
    visit(page, url)
    expect(page.locator("main")).to_contain_text("holds no sessions")
    with Session("new") as session:
        session.append({"role": "user", "content": "Hello."})
    page.reload()
    expect(page.locator("main")).to_contain_text("0 calls")
    expect(pane(page, "What the model saw")).to_contain_text("Hello.")
    visit(page, f"{url}#session=gone")
    expect(page.get_by_role("alert")).to_contain_text("no session 'gone'")


def test_a_phone_needs_no_sideways_scrolling(page, url):
    record(task="请修复登录问题，不要修改生产数据库。" * 20 + "x" * 300)
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, url)
    expect(verdict(page, "生产")).to_contain_text("In view")
    for tab in ("Request", "Folds", "Search"):
        page.get_by_role("tab", name=tab).click()
        page.locator("summary").last.click()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_follows_the_colour_scheme(page, url):
    visit(page, url)
    reds = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        reds[scheme] = int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
    assert reds["dark"] < 50 < 200 < reds["light"]


def test_a_page_from_another_origin_cannot_read_load_or_frame_it(page, url, tmp_path):
    record(steps=1)
    (tmp_path / "index.html").write_text(f'<iframe src="{url}"></iframe>')
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    attempts = """async (url) => [
        await fetch(url).then(() => "read", () => "refused"),
        await fetch(url, {mode: "no-cors"}).then(() => "read", () => "refused"),
        await new Promise((done) => document.body.append(Object.assign(document.createElement("script"),
            {src: url, onload: () => done("read"), onerror: () => done("refused")}))),
    ]"""
    assert page.evaluate(attempts, f"{url}sessions") == ["refused"] * 3
    assert page.frames[1].url != url and page.frames[1].locator(".brand").count() == 0


@corpus.needed
@corpus.each("native/*")
def test_real_transcripts_open(page, tmp_path, path):
    replayed(page, tmp_path, path, "--window", 32_000)
    if page.locator("tbody").count():
        page.locator("tbody a").first.click()
    expect(pane(page, "What the model saw").locator(".message").first).to_be_visible()
    page.get_by_role("tab", name="Folds").click()
    expect(verdict(page, "e")).to_contain_text("In view")
