"""Coverage-guided fuzzing of our own parsers. Run it as `python -m fuzz`."""
