"""`python -m agent_otel`: the same as the `agent-otel` command."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="agent-otel")
