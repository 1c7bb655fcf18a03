import agents

from tests.frameworks.renamed_copy import run_renamed

NAMES = [
    "_cancel_mode",
    "_client",
    "_current_agent",
    "_error_tracing",
    "_event_queue",
    "_function_tool_arguments",
    "_input_guardrails_task",
    "_is_agent_tool",
    "_original_input",
    "_terminal_usage",
]


def test_renamed_private_names_cost_only_details(tmp_path):
    run_renamed(agents, NAMES, tmp_path, "tests/frameworks/renamed/openai_agents_cases.py")
