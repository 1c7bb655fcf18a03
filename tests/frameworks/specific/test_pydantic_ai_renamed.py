import pydantic_ai

from tests.frameworks.renamed_copy import run_renamed

NAMES = [
    "_cancellation",
    "_get_event_iterator",
    "_model_request_attempts",
    "_resolve_realtime_session",
    "_with_serving_wrapper",
]


def test_renamed_private_names_cost_only_details(tmp_path):
    run_renamed(pydantic_ai, NAMES, tmp_path, "tests/frameworks/renamed/pydantic_ai_cases.py")
