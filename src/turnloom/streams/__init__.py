"""The thin I/O shell: sync and async iteration over any source, and `connect`."""
