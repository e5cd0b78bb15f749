"""Response bytes to event payloads, however the bytes are split. Every payload is JSON text, `[DONE]` or empty."""
