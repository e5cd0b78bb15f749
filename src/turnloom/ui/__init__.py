"""Shows turns in a browser, through the Vercel AI SDK's or AG-UI's protocol, and reads what the browser posts."""

from .encoders import AgUiEncoder, VercelEncoder
from .iteration import aencode, encode

__all__ = ["AgUiEncoder", "VercelEncoder", "aencode", "encode"]
