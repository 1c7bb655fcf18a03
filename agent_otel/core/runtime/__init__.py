"""Threads, event loops and imports, made to work under gevent and in Temporal's sandbox."""
