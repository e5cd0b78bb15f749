"""The data that turnloom hands out and stores. Nothing here knows a wire."""
