"""A `ToolResult` as the item that answers its kind of call. docs/replay.md says what each kind expects."""

from collections.abc import Callable
from typing import Any

from ...model import jsontext
from ...model.errors import BadInput
from ...model.parts import Media, Text, ToolResult
from ..base.fields import Json
from ..base.media import file_name
from ..base.writer import result_parts, result_text, url_of

# A computer call can be answered with nothing but a screenshot. This one is a blank pixel.
_NO_SCREENSHOT = "data:image/gif;base64,R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs="

Complain = Callable[[str], None]


def input_content(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
    if part.url is not None:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": file_name(part), "file_data": url_of(part)}


def answer(result: ToolResult, call: Json, complain: Complain) -> Json:
    """The item that answers `call`, the item as it is sent. `complain` is told of content that has no place in it."""
    kind, id, text = call["type"], result.tool_use_id, result_text(result)
    media = [part for part in result_parts(result) if isinstance(part, Media)]
    caller = {"caller": dict(call["caller"])} if type(call.get("caller")) is dict else {}
    if kind in ("function_call", "custom_tool_call"):
        return {"type": f"{kind}_output", "call_id": id, "output": _output(result), **caller}
    if kind == "computer_call":
        if text or len(media) != 1:
            complain("a computer call's result is one screenshot and nothing else")
        screenshot = {"type": "computer_screenshot", "image_url": url_of(media[0]) if media else _NO_SCREENSHOT}
        checks = _json_in(text, dict).get("acknowledged_safety_checks")
        acknowledged = {"acknowledged_safety_checks": checks} if checks else {}
        return {"type": "computer_call_output", "call_id": id, "output": screenshot, **acknowledged}
    if media:
        complain(f"the result of a {kind} cannot hold media")
    if kind == "shell_call":
        outcome = {"type": "exit", "exit_code": int(result.is_error)}
        plain = {
            "stdout": "" if result.is_error else text,
            "stderr": text if result.is_error else "",
            "outcome": outcome,
        }
        given = _json_in(text, list)
        is_structured = given and all(type(output) is dict and "outcome" in output for output in given)
        return {"type": "shell_call_output", "call_id": id, "output": given if is_structured else [plain], **caller}
    if kind == "apply_patch_call":
        status = "failed" if result.is_error else "completed"
        return {"type": "apply_patch_call_output", "call_id": id, "status": status, "output": text, **caller}
    if kind == "mcp_approval_request":
        reason = {"reason": text} if result.is_error else {}
        return {"type": "mcp_approval_response", "approval_request_id": id, "approve": not result.is_error, **reason}
    if kind == "tool_search_call":
        tools = _json_in(text, list)
        if not tools and text.strip() not in ("", "[]"):
            complain("a tool search's result is a JSON list of tools")
        return {"type": "tool_search_output", "call_id": id, "execution": "client", "tools": tools}
    # The SDK's type names the call by `id`, and the API's guide by `call_id`.
    return {"type": "local_shell_call_output", "id": id, "call_id": id, "output": result_text(result, mark_error=True)}


def _output(result: ToolResult) -> str | list[Json]:
    parts = result_parts(result)
    if all(isinstance(part, Text) for part in parts):
        return result_text(result, mark_error=True)
    return [input_content(part) for part in ((Text("Error:"), *parts) if result.is_error else parts)]


def _json_in(text: str, kind: type) -> Any:
    try:
        value = jsontext.parse(text.encode())
    except (jsontext.NotJson, BadInput):
        return kind()
    return value if type(value) is kind else kind()
