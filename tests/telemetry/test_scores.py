import uuid

import pytest

import agent_otel as ao
from agent_otel.testing import capture
from tests.telemetry import exported


def finished_run():
    with ao.using() as scope, ao.Run("support"):
        pass
    return scope.trace_id


@pytest.mark.parametrize(
    "as_stored", [str, str.upper, uuid.UUID, lambda id: f" {id}\n", lambda id: int(id, 16)]
)
def test_a_late_score_joins_its_runs_trace(as_stored, seen):
    trace_id = finished_run()
    with ao.Run("feedback"):
        ao.score("helpful", 0.5, trace_id=as_stored(trace_id), agent="support", label="fair")

    span, [log] = seen.span("score helpful"), [e for e in seen.logs if "evaluation" in e.name]
    assert (f"{span.context.trace_id:032x}", span.parent) == (trace_id, None)
    assert (log.name, log.trace_id) == ("gen_ai.evaluation.result", trace_id)
    assert (
        dict(span.attributes)
        == log.attributes
        == {
            "gen_ai.agent.name": "support",
            "gen_ai.evaluation.name": "helpful",
            "gen_ai.evaluation.score.value": 0.5,
            "gen_ai.evaluation.score.label": "fair",
        }
    )


def test_inside_a_run_it_is_that_runs_and_the_mean_can_be_negative(seen):
    with ao.Run("support"):
        for value in (True, -1, "-2"):
            ao.score("thumbs", value)

    labels = {"gen_ai_agent_name": "support", "gen_ai_evaluation_name": "thumbs"}
    names = ("scores", "score_positive", "score_negative")
    assert [seen.metric(f"agent_otel_{name}_total", **labels) for name in names] == [3, 1, 3]
    assert seen.spans[0].parent.span_id == seen.spans[-1].context.span_id


@pytest.mark.parametrize("value", [None, "good", float("nan"), float("inf"), 10**400])
def test_a_value_that_is_no_number_is_named_and_spoils_no_sum(value, capture, caplog):
    ao.score("helpful", value)

    assert "must be a finite number" in caplog.text
    assert capture.metric("agent_otel_scores_total") == 0


def test_a_wrong_trace_id_is_named_and_the_score_still_counts(seen, caplog):
    with ao.Run("feedback") as run:
        ao.score("helpful", 1, trace_id="the last one")

    assert seen.span("score helpful").context.trace_id != int(run.trace_id, 16)
    assert "32 hex digits" in caplog.text
    assert seen.metric("agent_otel_scores_total") == 1


@pytest.mark.parametrize("content", [False, True])
def test_an_explanation_is_content(content):
    with capture(capture_content=content, redact="secret") as seen:
        ao.score("helpful", 1, explanation="CANARY secret")

    assert (b"CANARY [redacted]" in exported.everything(seen)) == content
    assert b"secret" not in exported.everything(seen)
