"""Streams kept exactly, with their timing: the file format, capture and playback."""
