"""What people do to the example chat by accident, and what happens to it, in headless Chromium."""

import asyncio

import pytest
from playwright.async_api import expect

from .browser import ask, chat_server, ended, looks_the_same_after_a_reload


async def test_a_second_tab_catches_up(chat, provider, page):
    for number in range(3):
        provider.turns[number].begin("text", f"Answer {number}").finish()
    await page.goto(chat.url)
    await ask(page, "Start")
    await ended(page, "done")
    tab = await page.context.new_page()
    await tab.goto(page.url)
    await ended(tab, "done")
    await ask(page, "From the first")
    await ended(page, "done", "done")
    await ask(tab, "From the second")
    await ended(tab, "done", "done", "done")
    await expect(tab.locator(".question")).to_have_text(["Start", "From the first", "From the second"])


async def double_click(page, first, second):
    """The button has changed under the pointer by the second click."""
    await page.click(first)
    await expect(page.locator(second)).to_be_visible()
    await expect(page.locator(second)).to_be_enabled()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


async def test_a_double_click_on_send_or_stop_is_one_action(chat, provider, page):
    posted = []
    page.on("request", lambda request: request.method == "POST" and posted.append(request.url.endswith("/stop")))
    await page.goto(chat.url)
    await page.get_by_label("Message").fill("One")
    await double_click(page, "#send", "#stop")
    provider.turns[0].begin("text", "Still going")
    await expect(page.locator(".text.live")).to_have_text("Still going")
    await page.get_by_label("Message").fill("A draft")
    await double_click(page, "#stop", "#send")
    await ended(page, "stopped")
    await expect(page.get_by_label("Message")).to_have_value("A draft")
    assert posted == [False, False, True]


async def test_an_answer_that_did_not_simply_finish_has_a_note(chat, provider, page):
    provider.turns[0].begin("text", "So far").finish("max_tokens")
    provider.turns[1].begin("text", "So far").finish("refusal")
    provider.turns[2].finish()
    provider.turns[3].begin("call", '{"city": ').finish()
    await page.goto(chat.url)
    outcomes = ("length", "refusal", "empty", "failed")
    for number in range(4):
        await ask(page, "Go")
        await ended(page, *outcomes[: number + 1])
    await expect(page.locator(".note")).to_contain_text(["token limit", "filter", "said nothing", "failed"])
    await looks_the_same_after_a_reload(page, *outcomes)


async def test_a_shutdown_is_an_interruption_and_leaves_no_traceback(db, provider, page, capfd):
    with chat_server(db, *provider.options) as chat:
        await page.goto(chat.url)
        await ask(page, "One")
        provider.turns[0].begin("text", "So far")
        await expect(page.locator(".text.live")).to_have_text("So far")
    await expect(page.locator(".note span")).to_have_text("Interrupted")
    log = capfd.readouterr().err
    assert "shutdown complete" in log and "Traceback" not in log and "ERROR" not in log
    with chat_server(db, *provider.options, port=chat.port):
        await looks_the_same_after_a_reload(page, "interrupted")


@pytest.mark.parametrize("is_refused", [False, True])
async def test_what_is_typed_during_a_slow_send_stays_in_the_box(chat, provider, page, is_refused):
    typed = asyncio.Event()

    async def slowly(route):
        if route.request.method == "POST":
            await typed.wait()
            if is_refused:
                return await route.fulfill(status=413, body="Too long.")
        return await route.continue_()

    await page.route("**/api/chats/*", slowly)
    provider.turns[0].begin("text", "Hello").finish()
    await page.goto(chat.url)
    await ask(page, "Sent")
    await page.keyboard.type("Next")
    typed.set()
    await (expect(page.locator("#notice")).to_have_text("Too long.") if is_refused else ended(page, "done"))
    await expect(page.get_by_label("Message")).to_have_value("Sent\nNext" if is_refused else "Next")


async def test_a_tool_that_was_stopped_has_one_label(chat, provider, page):
    for number in range(20):  # They run one after another, so the stop finds one running.
        provider.turns[0].begin("call", '{"city": "Faro"}', id=f"c{number}")
    provider.turns[0].finish()
    await page.goto(chat.url)
    await ask(page, "One")
    await expect(page.locator(".tool").last).to_have_attribute("data-state", "running")
    await page.click("#stop")
    await looks_the_same_after_a_reload(page, "stopped")
    await expect(page.locator(".status").last).to_have_text("Failed")


async def test_typing_goes_into_the_box_after_new_chat(chat, provider, page):
    provider.turns[0].begin("text", "Hello").finish()
    await page.goto(chat.url)
    await ask(page, "One")
    await ended(page, "done")
    for typed in ("a", "aa"):
        await page.click("#new")
        await page.keyboard.type("a")
        await expect(page.get_by_label("Message")).to_have_value(typed)
    await page.go_back()
    await ended(page, "done")


async def test_a_phone_shows_which_chat_is_open(chat, provider, page):
    await page.set_viewport_size({"width": 390, "height": 700})
    await page.goto(chat.url)
    for number in range(4):
        provider.turns[number].begin("text", "Hello").finish()
        await page.click("#new")
        await expect(page.locator("#welcome")).to_be_visible()
        await ask(page, f"Chat number {number}")
        await ended(page, "done")
    await page.locator("#chats a").last.click()
    for _ in ("opened", "reloaded"):
        await expect(page.locator(".question")).to_have_text("Chat number 0")
        await expect(page.locator("#chats [aria-current]")).to_have_text("Chat number 0")
        await expect(page.locator("#chats [aria-current]")).to_be_in_viewport(ratio=0.99)
        await page.reload()
