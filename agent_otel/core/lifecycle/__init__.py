"""Takes an operation from its start to its end, and calls its hooks on the way."""
