"""A folder for each wire, the table of providers, and in `base` what the wires share."""
