"""Carries the current operation into threads, tasks, queues and generators."""
