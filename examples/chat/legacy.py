"""Keeps this chat's first routes and database tables working. A new application needs none of this."""

import json
import secrets
import sqlite3
from itertools import groupby
from typing import Any

import msgspec

import turnloom
from turnloom import History, Message, Turn, ui

_OUTCOMES = {"running": None, "length": "done", "refusal": "done", "empty": "done"}


class _Question(msgspec.Struct):
    text: str
    message: None = None
    messages: None = None


def upgrade_request(body: bytes) -> bytes | dict[str, Any]:
    """Turns `{"text": "..."}` into what `useChat` would post."""
    try:
        text = msgspec.json.decode(body, type=_Question).text
    except (ValueError, RecursionError):
        return body
    parts = [{"type": "text", "text": text}] if text.strip() else []
    return {"message": {"id": secrets.token_hex(8), "role": "user", "parts": parts}}


def exchanges(history: History) -> list[dict[str, Any]]:
    """The response of `GET /api/chats/{chat}`."""
    messages = ui.to_messages(history, "vercel")
    found = []
    for question, reply in zip(messages[::2], messages[1::2], strict=True):
        parts = [_part(part) for part in reply["parts"] if "state" in part]
        text, outcome = "".join(part.get("text", "") for part in question["parts"]), reply["metadata"]["outcome"]
        found.append({"id": reply["id"], "question": text, "parts": parts, "outcome": _OUTCOMES.get(outcome, outcome)})
    return found


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if "toolCallId" not in part:
        return {"type": part["type"], "text": part["text"]}
    given = part["input"]
    arguments, input = (given, None) if isinstance(given, str) else (json.dumps(given), given)
    call = {"type": "tool", "name": part["type"].removeprefix("tool-"), "arguments": arguments, "input": input}
    output = part.get("output", part.get("errorText"))
    return call if output is None else call | {"output": output, "failed": "errorText" in part}


def history(db: sqlite3.Connection, chat: str) -> list[Message | Turn]:
    """A chat from the tables that had a row for each entry, and each answer's outcome beside them."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'exchanges'").fetchall():
        return []
    query = """SELECT id, outcome, data FROM exchanges JOIN entries ON exchange = id
               WHERE chat = ? ORDER BY exchanges.rowid, entries.rowid"""
    entries: list[Message | Turn] = []
    for (id, outcome), rows in groupby(db.execute(query, (chat,)).fetchall(), lambda row: row[:2]):
        entries += (entry for *_, data in rows for entry in turnloom.loads(data))
        encoder = ui.VercelEncoder(id, history=entries)
        encoder.metadata({"outcome": outcome or "running"})
        if outcome == "done":
            encoder.finish()
        entries = encoder.annotate(entries)
    return entries
