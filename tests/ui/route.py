"""Serves the route of docs/ui.md as it stands, behind a middleware that does nothing, with a provider on loopback."""

import argparse
import asyncio

import httpx
import uvicorn

import turnloom as tl
from tests.support.corpus import ROOT
from tests.test_docs import examples_in


def documented_app(protocol, provider_url):
    page = {}
    for example in examples_in(ROOT / "docs" / "ui.md")[:2]:
        exec(example, page)
    client = httpx.AsyncClient(trust_env=False, timeout=60, limits=httpx.Limits(max_connections=None))
    save, run_tool, ran = page["save"], page["run_tool"], []

    def ask_model(history):
        return tl.aconnect(
            client, "anthropic", provider_url, provider="anthropic", json=tl.render(history, "anthropic").body
        )

    async def save_as_a_database_would(chat_id, history):
        await asyncio.sleep(0.01)
        await save(chat_id, history)

    async def run_and_note(call):
        ran.append(call.input)
        if call.name == "hang":
            await asyncio.Event().wait()
        return await run_tool(call)

    page.update(PROTOCOL=protocol, NEEDS_APPROVAL={"pay"}, ask_model=ask_model)
    page.update(save=save_as_a_database_would, run_tool=run_and_note)
    app = page["app"]
    app.middleware("http")(lambda request, call_next: call_next(request))
    app.get("/state")(lambda: {"chats": {id: data.decode() for id, data in list(page["chats"].items())}, "ran": ran})
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("protocol", "provider", "--port"):
        parser.add_argument(name)
    options = parser.parse_args()
    uvicorn.run(documented_app(options.protocol, options.provider), port=int(options.port), log_level="warning")
