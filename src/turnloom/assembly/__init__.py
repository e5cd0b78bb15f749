"""The state of a turn while it is assembled. Readers translate; the builder decides what is legal."""
