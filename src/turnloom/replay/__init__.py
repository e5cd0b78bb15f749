"""From a history to a request and back. One wire-neutral pass plans, and each wire's writer only encodes."""
