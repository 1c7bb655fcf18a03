"""Turns operations into spans, metrics and log records."""
