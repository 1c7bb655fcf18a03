"""What agent-otel costs, beside its rivals. Run with `make bench`; see docs/performance.md."""
