"""A small chat on turnloom. See README.md."""
