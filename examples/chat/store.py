"""Conversations in SQLite. An exchange is a question and its answer; each message or turn in it is written once.

The calls are short and do not await, so that a stop cannot land in the middle of one.
"""

import secrets
import sqlite3
from dataclasses import dataclass, field

import turnloom
from turnloom import Message, Turn

_SCHEMA = """
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS chats (id TEXT PRIMARY KEY, owner TEXT NOT NULL, title TEXT);
CREATE TABLE IF NOT EXISTS exchanges (id TEXT PRIMARY KEY, chat TEXT NOT NULL REFERENCES chats, outcome TEXT);
CREATE TABLE IF NOT EXISTS entries (exchange TEXT NOT NULL REFERENCES exchanges, data BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS chats_by_owner ON chats (owner);
CREATE INDEX IF NOT EXISTS exchanges_by_chat ON exchanges (chat);
CREATE INDEX IF NOT EXISTS entries_by_exchange ON entries (exchange);
"""


@dataclass
class Exchange:
    id: str
    outcome: str | None  # "done", "stopped" or "failed". None while it runs, or if its worker died.
    entries: list[Message | Turn] = field(default_factory=list)


class Store:
    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def create_chat(self, owner: str) -> str:
        chat = secrets.token_hex(8)
        self._db.execute("INSERT INTO chats (id, owner) VALUES (?, ?)", (chat, owner))
        return chat

    def owns(self, owner: str, chat: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM chats WHERE id = ? AND owner = ?", (chat, owner)).fetchall())

    def chats(self, owner: str) -> list[dict[str, str]]:
        query = "SELECT id, title FROM chats WHERE owner = ? AND title IS NOT NULL ORDER BY rowid DESC"
        return [{"id": id, "title": title} for id, title in self._db.execute(query, (owner,))]

    def begin_exchange(self, chat: str, question: str) -> str:
        exchange = secrets.token_hex(8)
        self._db.execute("UPDATE chats SET title = ? WHERE id = ? AND title IS NULL", (question[:80], chat))
        self._db.execute("INSERT INTO exchanges (id, chat) VALUES (?, ?)", (exchange, chat))
        self.add(exchange, Message.user(question))
        return exchange

    def add(self, exchange: str, entry: Message | Turn) -> None:
        self._db.execute("INSERT INTO entries VALUES (?, ?)", (exchange, turnloom.dumps([entry])))

    def end_exchange(self, exchange: str, outcome: str) -> None:
        self._db.execute("UPDATE exchanges SET outcome = ? WHERE id = ?", (outcome, exchange))

    def exchanges(self, chat: str) -> list[Exchange]:
        query = """SELECT id, outcome, data FROM exchanges JOIN entries ON exchange = id
                   WHERE chat = ? ORDER BY exchanges.rowid, entries.rowid"""
        found: dict[str, Exchange] = {}
        for id, outcome, data in self._db.execute(query, (chat,)).fetchall():
            found.setdefault(id, Exchange(id, outcome)).entries += turnloom.loads(data)
        return list(found.values())

    def history(self, chat: str) -> list[Message | Turn]:
        """It holds signatures: it is for the provider, never for a browser."""
        return [entry for exchange in self.exchanges(chat) for entry in exchange.entries]
