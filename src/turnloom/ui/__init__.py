"""Shows turns in a browser, through the Vercel AI SDK's or AG-UI's protocol, and reads what the browser posts."""

from .encoders import AgUiEncoder, VercelEncoder
from .iteration import aencode, encode
from .posted import RequestError
from .requests import ChatRequest, read_request

__all__ = ["AgUiEncoder", "ChatRequest", "RequestError", "VercelEncoder", "aencode", "encode", "read_request"]
