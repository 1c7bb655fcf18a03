"""Under `agent-otel run`, a child process that imports boto3 may be a mere tool."""

from tests.pipeline.programs import INPUT_TOKENS, Programs, finish
from tests.support.model_script import Say
from tests.support.otlp_receiver import OtlpReceiver

CHILD = """
    import sys
    import boto3

    client = boto3.client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=sys.argv[1],
        aws_access_key_id="unused",
        aws_secret_access_key="unused",
    )
    assert "agent_otel.telemetry.setup" not in sys.modules
    messages = [{"role": "user", "content": [{"text": sys.argv[2]}]}]
    client.converse(modelId="amazon.nova-lite-v1:0", messages=messages)
"""


def test_it_starts_to_export_only_when_it_calls_a_model(tmp_path, model):
    script = model.script(Say("hello"))
    with OtlpReceiver() as receiver, Programs(tmp_path, receiver) as programs:
        programs.write(CHILD, "child.py", prelude="")
        programs.write("""
            import subprocess
            subprocess.run([sys.executable, "child.py", *sys.argv[1:]], check=True)
        """)

        result = finish(
            programs.launch("-m", "agent_otel", "run", "app.py", model.origin, script.prompt)
        )

        assert result.stderr == ""
        assert len(receiver.spans) == 1
        assert receiver.total(INPUT_TOKENS) == script.total.input
