"""What the wires share: the base classes, typed access to JSON fields, and the data of a replay plan."""
