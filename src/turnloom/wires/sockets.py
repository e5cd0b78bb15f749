"""What the rest of the package needs to know of WebSockets. Only one wire is served over them."""

from .openai_responses.sockets import head_of, is_reply_to_client

__all__ = ["head_of", "is_reply_to_client"]
