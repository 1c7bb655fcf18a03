class RailAbortError(Exception):
    pass
