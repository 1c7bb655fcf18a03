"""The span bridge: other libraries' GenAI and OpenInference spans become our metrics."""
