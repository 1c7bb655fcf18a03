# The adapter contract suite, run once per framework, each in its own cached environment.

FRAMEWORKS := langchain openai_agents pydantic_ai strands google_adk crewai claude_agent_sdk \
	sumospace exo mantis colony
FRAMEWORK_ENVS ?= $(HOME)/.cache/agent-otel/envs
FRAMEWORK_TESTS := $(addprefix test-framework-,$(FRAMEWORKS))

.PHONY: test-frameworks $(FRAMEWORK_TESTS) test-claude-on-mcp-1

test-frameworks: venv
	$(MAKE) --jobs=2 --keep-going --output-sync=target --old-file=venv $(FRAMEWORK_TESTS) \
		test-claude-on-mcp-1

# Claude Code must see no network, variable or file of the developer's.
CLAUDE_SANDBOX = $(VENV)/bin/python -m tests.frameworks.drivers.claude_sandbox
test-framework-claude_agent_sdk: LAUNCHER = $(CLAUDE_SANDBOX)

# Other checkouts share these environments, so PYTHONPATH decides which one is imported.
$(FRAMEWORK_TESTS): test-framework-%: tests/frameworks/requirements/%.txt venv
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(FRAMEWORK_ENVS)/$*
	$(VENV)/bin/uv pip install --quiet --exact --compile-bytecode --python $(FRAMEWORK_ENVS)/$* \
		--requirement $< --group test --editable .
	PYTHONPATH=$(CURDIR) $(LAUNCHER) $(FRAMEWORK_ENVS)/$*/bin/python -m pytest -q -p no:cacheprovider \
		--confcutdir=tests/frameworks tests/frameworks --framework=$* $(PYTEST_ARGS)

# The SDK also takes mcp 1, which runs an in-process tool in another context.
test-claude-on-mcp-1: venv
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(FRAMEWORK_ENVS)/mcp-1
	$(VENV)/bin/uv pip install --quiet --exact --python $(FRAMEWORK_ENVS)/mcp-1 mcp==1.30.0 \
		--requirement tests/frameworks/requirements/claude_agent_sdk.txt --group test --editable .
	PYTHONPATH=$(CURDIR) $(CLAUDE_SANDBOX) $(FRAMEWORK_ENVS)/mcp-1/bin/python -m pytest -q \
		-p no:cacheprovider --confcutdir=tests/frameworks --framework=claude_agent_sdk \
		tests/frameworks/test_traces.py tests/frameworks/test_nesting.py -k "not concurrent"
