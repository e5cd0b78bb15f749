"""A folder per wire, each with a reader and a writer, and what they share."""
