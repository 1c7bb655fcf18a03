"""Spans that the app or another library creates: content filtering and token de-duplication."""
