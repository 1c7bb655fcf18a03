"""The doctor's advice on an old price list must not break the app that follows it."""

from datetime import date, timedelta

import pytest

from agent_otel import pricing
from agent_otel.cli import checks


@pytest.fixture(params=[date.today() - timedelta(days=400), None], ids=["old", "undated"])
def stale_list(request, monkeypatch):
    monkeypatch.setattr(pricing, "list_date", lambda: request.param)


def test_an_old_list_is_a_note_that_advises_an_upgrade(stale_list):
    finding = checks.of_price_list()

    assert finding.verdict == "note"
    assert finding.fix.startswith("pip install -U genai-prices,")


def test_with_pydantic_ai_the_advice_is_to_upgrade_both(stale_list, tmp_path, monkeypatch):
    installed = tmp_path / "pydantic_ai_slim-1.39.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: pydantic-ai-slim\nVersion: 1.39.0\n")
    monkeypatch.syspath_prepend(tmp_path)

    assert "only together with Pydantic AI" in checks.of_price_list().fix
