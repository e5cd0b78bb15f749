"""A tool as Chat Completions declares it, which Cohere does too."""

from ...model.tools import Tool
from .fields import Json, extras
from .planned import PlannedTool


def function_declaration(planned: PlannedTool, *, with_strict: bool) -> Json:
    tool, notes = planned.tool, planned.notes
    if not isinstance(tool, Tool):
        return notes.fields
    function: Json = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    function |= {"strict": (with_strict and tool.strict) or None}
    return {"type": "function", "function": extras(function, ()) | notes.nested} | notes.fields
