"""The example chat in a process of its own, and headless Chromium to look at it."""

import shutil
import sys
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.corpus import require
from tests.support.processes import service

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def chat_server(db, *options, port=None):
    return service(sys.executable, "-m", "examples.chat", "--db", db, *options, port=port)


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "needs chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            await browser.close()
