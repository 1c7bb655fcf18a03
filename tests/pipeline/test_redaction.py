"""Slow rules in a real process."""

import pytest

from tests.pipeline.programs import PRELUDE, finish
from tests.pipeline.test_gevent import PATCH

RULES = {
    "regex": "r'(a|aa)+$'",
    "function": "lambda text: time.sleep(600) if 'aaa' in text else text",
}


@pytest.mark.parametrize("patch", ["", PATCH], ids=["threads", "gevent"])
@pytest.mark.parametrize("rule", RULES)
def test_neither_the_agent_nor_export_nor_exit_waits_for_a_rule(programs, receiver, rule, patch):
    source = f"""
        from opentelemetry import trace
        telemetry = ao.setup(capture_content=True, redact={RULES[rule]})
        stuck = "a" * 200 + "!"
        ao.ModelCall("m", messages=[stuck]).start().end()
        theirs = {{f"gen_ai.prompt.{{n}}.content": f"{{n}}{{stuck}}" for n in range(100)}}
        trace.get_tracer("theirs").start_span("chat", attributes=theirs).end()
        assert telemetry.flush(100)
        if (child := os.fork()) == 0:
            ao.ModelCall("m", messages=["hello"]).start().end()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
    """
    app = programs.write(source, prelude=patch + PRELUDE)

    finish(programs.launch(app, AGENT_OTEL_REDACT_TIMEOUT=1))

    assert len(receiver.spans) == 3
    assert b"a" * 40 not in receiver.raw
    assert b"hello" in receiver.raw
    assert receiver.total("agent_otel.limit.hits", limit="redaction_time") == 101
