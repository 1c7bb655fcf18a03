from pathlib import Path

import pytest

from tests.support.chat_channel import chat_channel

EXAMPLES = Path(__file__).parents[2] / "examples"
OUTPUT = {
    "approval_gate": [
        "Kept old-test: there is no terminal to ask for approval on",
        "['old-test', 'production']",
    ],
    "cache": ["looking up ant", "looking up bee", "['ANT', 'BEE', 'ANT']"],
    "checkpoint": ["wrote chapter 1", "wrote chapter 2", "died", "wrote chapter 3"],
    "circuit_breaker": ["no route", "no route", "search is down; use another tool"],
    "cost_ledger": ["[('support', 2, 0.008)]"],
    "memory": ["{'tides': 'tides needs more study'}"],
    "retry": ["sunny after 3 attempts"],
    "rollback": ["as it was False"],
    "system_message": ["['Plan my trip', 'Steps left: 2']", "['Plan my trip', 'Steps left: 1']"],
}


@pytest.mark.parametrize("name", sorted({p.stem for p in EXAMPLES.glob("*.py")} - {"notification"}))
def test_example_prints_what_it_promises(name, python):
    assert python(EXAMPLES / f"{name}.py").splitlines() == OUTPUT[name]


def test_the_notification_links_to_the_exported_trace(python, receiver):
    with chat_channel() as channel:
        python(EXAMPLES / "notification.py", SLACK_WEBHOOK_URL=channel.url)
    [message] = channel.messages
    assert message.startswith("Run invoicer: error (TimeoutError)")
    assert message.endswith(f"/trace/{receiver.span('invoke_agent invoicer').trace_id}")
