"""Makes single parts fit to send: text, media, results and a call's input."""

from typing import Any

from msgspec.structs import replace

from ..model import jsontext
from ..model.changes import place
from ..model.errors import BadInput, RenderError
from ..model.jsontext import dump_sorted
from ..model.parts import Media, Plain, Reasoning, Summary, Text, ToolResult, ToolUse
from ..wires.base.media import inline_media
from ..wires.base.writer import PlannedPart, Writer

_HALF_SURROGATE = "half a surrogate pair became U+FFFD"


def mended(text: str, entry: PlannedPart, writer: Writer) -> str:
    whole = jsontext.mend(text)
    if whole != text:
        writer.report(entry, "changed", _HALF_SURROGATE)
    return whole


def fit_reasoning(reasoning: Reasoning, entry: PlannedPart, writer: Writer) -> Reasoning:
    if isinstance(reasoning.text, Plain):
        return reasoning.with_text(Plain(mended(reasoning.text.text, entry, writer)))
    if isinstance(reasoning.text, Summary):
        return reasoning.with_text(Summary(tuple(mended(text, entry, writer) for text in reasoning.text.parts)))
    return reasoning


def fit_input(part: Text | Media, entry: PlannedPart, writer: Writer, *, in_result: bool = False) -> Text | Media:
    """The application's text or media. Media that cannot go leaves a line in its place, so that the model knows."""
    if isinstance(part, Text):
        return replace(part, text=mended(part.text, entry, writer))
    media = inline_media(part.url or "") or part
    if writer.takes_media(media, in_result=in_result):
        return media
    what = f"{jsontext.mend(media.media_type)}{' by URL' if media.url else ''}"
    where = "a tool result" if in_result else "a user message"
    writer.report(entry, "dropped", f"{writer.target.wire} cannot carry {what} in {where}; a note stands in its place")
    return Text(f"[An attachment of type {jsontext.mend(media.media_type)} could not be sent.]")


def fit_result(result: ToolResult, entry: PlannedPart, writer: Writer) -> ToolResult:
    content: str | tuple[Text | Media, ...]
    if isinstance(result.content, str):
        content = mended(result.content, entry, writer)
    else:
        fitted = (fit_input(part, entry, writer, in_result=True) for part in result.content)
        content = tuple(part for part in fitted if isinstance(part, Media) or part.text.strip())
        if len(content) < len(result.content):
            writer.report(entry, "dropped", "blank text in a tool result")
    if result.is_error and not (content.strip() if isinstance(content, str) else content):
        writer.report(entry, "added", "an error result may not be empty")
        content = "The tool failed."
    return replace(result, content=content or "")


def fit_call(call: ToolUse, entry: PlannedPart, writer: Writer) -> ToolUse:
    """The call with a fresh input, and arguments that spell it: the raw ones, unless the input has been edited."""
    if call.input is None:
        return replace(call, input={}, arguments=call.arguments if call.server else "{}")
    if isinstance(call.input, str) and not _spells(call.arguments, call.input):
        value: Any = mended(call.input, entry, writer)
        if writer.takes_free_text(entry):
            return replace(call, input=value, arguments=value)
        arguments = ""
    else:
        arguments = call.arguments if _spells(call.arguments, call.input) else _spelled(call.input, entry, writer)
        value = jsontext.parse(arguments.encode())
    if not isinstance(value, dict) and not call.server:
        writer.report(entry, "changed", 'the input is not an object, so it is sent as {"input": ...}')
        value = {"input": value}
        arguments = jsontext.dump(value)
    return replace(call, name=mended(call.name, entry, writer), input=value, arguments=arguments)


def _spells(arguments: str, value: Any) -> bool:
    try:
        return bool(arguments) and dump_sorted(jsontext.parse(arguments.encode())) == dump_sorted(value)
    except (ValueError, TypeError, RecursionError, BadInput):
        return False


def _spelled(value: Any, entry: PlannedPart, writer: Writer) -> str:
    try:
        try:
            arguments = jsontext.dump(value)
        except UnicodeEncodeError:
            writer.report(entry, "changed", _HALF_SURROGATE)
            arguments = jsontext.dump(jsontext.mend_all(value))
        jsontext.parse(arguments.encode())
    except (ValueError, TypeError, RecursionError, BadInput) as error:
        where = place(entry.message_index, entry.part_index)
        raise RenderError(f"{where}: ToolUse.input cannot be sent as JSON: {error}") from None
    return arguments
