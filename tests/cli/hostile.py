"""A stream with escape sequences and markup wherever a provider chooses the text."""

import json
import re

from tests.support.synthetic import Anthropic, sse

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m\u202e\r\x08[red]:smile:[/oops]"
ESCAPED = r"\x1b[2J\x1b]0;title\x07\x9b31m\u202e\r\x08[red]:smile:[/oops]"
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e]")

_citation = {"type": "web_search_result_location", "url": HOSTILE, "title": "Title"}
_events = Anthropic.message(
    Anthropic.thinking(HOSTILE, "signature"),
    Anthropic.block(
        {"type": "text", "text": ""},
        *({"type": "text_delta", "text": letter} for letter in HOSTILE),
        {"type": "citations_delta", "citation": _citation},
    ),
    Anthropic.call("toolu_1", HOSTILE, json.dumps({HOSTILE: HOSTILE, "list": [HOSTILE]}, ensure_ascii=False)),
    Anthropic.block({"type": HOSTILE}),
    model=HOSTILE,
    stop=HOSTILE,
)
COMPLETE = sse(_events)
FAILED = sse([*_events[:-2], {"type": "error", "error": {"type": HOSTILE, "message": HOSTILE}}])
