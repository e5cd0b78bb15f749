"""Turns a message back into chunks. `useChat` empties its message when it resumes, and expects all of it again."""

from ..frames import Fields, frame, frame_of, to_json
from .messages import AssistantMessage

_OUTPUT_CHUNKS = {"output-available": "output", "output-error": "errorText"}


def replay_message(message: AssistantMessage, id: str, *, with_answers: bool) -> bytes:
    """`with_answers` says that the client takes `tool-approval-response`."""
    frames = [frame("start", messageId=id or None, messageMetadata=message.metadata)]
    in_step = False
    for index, part in enumerate(message.parts):
        match kind := part["type"]:
            case "step-start":
                frames += [frame("finish-step") if in_step else b"", frame("start-step")]
                in_step = True
            case "text" | "reasoning":
                key = part.get("id", f"replay-{index}")
                frames += [frame(f"{kind}-start", id=key), frame(f"{kind}-delta", id=key, delta=part["text"])]
                frames.append(frame(f"{kind}-end", id=key, citations=part.get("citations")))
            case _ if "toolCallId" in part:
                frames += _replay_call(part, with_answers=with_answers)
            case _:
                frames.append(frame_of(part))
    return b"".join(frames) + (frame("finish-step") if in_step else b"")


def restate_call(part: Fields) -> bytes:
    """Gives a page the call and its input. `tool-input-available` would make the page run the tool once more."""
    id, name = part["toolCallId"], part["type"].removeprefix("tool-")
    start = frame("tool-input-start", toolCallId=id, toolName=name, providerExecuted=part.get("providerExecuted"))
    return start + frame("tool-input-delta", toolCallId=id, inputTextDelta=to_json(part.get("input")).decode())


def _replay_call(part: Fields, *, with_answers: bool) -> list[bytes]:
    id, state = part["toolCallId"], part["state"]
    frames = [restate_call(part)]
    if state == "input-available":
        name = part["type"].removeprefix("tool-")
        frames.append(frame("tool-input-available", toolCallId=id, toolName=name, input=part["input"]))
    if approval := part.get("approval"):
        frames.append(frame("tool-approval-request", approvalId=approval["id"], toolCallId=id))
        if with_answers and "approved" in approval:
            answer = {"approved": approval["approved"], "reason": approval.get("reason")}
            frames.append(frame("tool-approval-response", approvalId=approval["id"], **answer))
    if field := _OUTPUT_CHUNKS.get(state):
        frames.append(frame_of({"type": f"tool-{state}", "toolCallId": id, field: part[field]}))
    elif state == "output-denied":
        frames.append(frame("tool-output-denied", toolCallId=id))
    return frames
