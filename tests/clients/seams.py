"""Makes the installed release look like one that lacks a seam."""

from unittest import mock

from agent_otel.kit import Seam


def without_each_seam(adapter):
    """Yields the path of each seam in use, while the adapter is attached without it."""
    resolve = Seam.resolve
    try:
        for path in {seam.path: None for route in adapter.choice.routes for seam in route.seams}:
            with mock.patch.object(Seam, "resolve", lambda s, p=path: s.path != p and resolve(s)):
                adapter.choose_routes()
            yield path
    finally:
        adapter.choose_routes()
