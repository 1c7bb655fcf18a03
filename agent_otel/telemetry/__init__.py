"""Spans, metrics and logs, and the pipeline that exports them."""
