"""Conversations in SQLite. The calls are short and do not await, so that a stop cannot land in the middle of one."""

import secrets
import sqlite3

import turnloom
from turnloom import History, Message, Turn

from . import legacy

_SCHEMA = """
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS chats (id TEXT PRIMARY KEY, owner TEXT NOT NULL, title TEXT);
CREATE TABLE IF NOT EXISTS histories (chat TEXT PRIMARY KEY REFERENCES chats, data BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS chats_by_owner ON chats (owner);
"""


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

    def save(self, chat: str, history: History) -> None:
        title = next(filter(None, (part.as_text() for part in history[0].parts)), "Untitled")[:80]
        self._db.execute("UPDATE chats SET title = ? WHERE id = ? AND title IS NULL", (title, chat))
        self._db.execute("REPLACE INTO histories VALUES (?, ?)", (chat, turnloom.dumps(history)))

    def history(self, chat: str) -> list[Message | Turn]:
        """It holds signatures: a browser gets only what `ui.to_messages` makes of it."""
        rows = self._db.execute("SELECT data FROM histories WHERE chat = ?", (chat,)).fetchall()
        return turnloom.loads(rows[0][0]) if rows else legacy.history(self._db, chat)
