"""Content capture, redaction and size limits for every value that is exported."""
