"""Delivery: providers, export queues, OTLP senders and the Prometheus endpoint."""
