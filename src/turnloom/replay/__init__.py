"""From a history to the next request. One wire-neutral pass plans; each wire's writer only spells."""
