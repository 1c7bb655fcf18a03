"""Reads tokens, billing terms and text from model providers' responses."""
