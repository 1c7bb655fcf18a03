"""Selects, registers and orders hooks."""
