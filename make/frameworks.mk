# The adapter contract suite, run once per framework, each in its own cached environment.

FRAMEWORKS := langchain openai_agents pydantic_ai strands google_adk crewai claude_agent_sdk \
	sumospace exo mantis colony
FRAMEWORK_ENVS ?= $(HOME)/.cache/agent-otel/envs
FRAMEWORK_TESTS := $(addprefix test-framework-,$(FRAMEWORKS))

.PHONY: test-frameworks $(FRAMEWORK_TESTS)

test-frameworks: venv
	$(MAKE) --jobs=2 --keep-going --output-sync=target --old-file=venv $(FRAMEWORK_TESTS)

# This one starts Claude Code, which must see no network, variable or file of the developer's.
test-framework-claude_agent_sdk: LAUNCHER = \
	$(VENV)/bin/python -m tests.frameworks.drivers.claude_sandbox

# Other checkouts share these environments, so PYTHONPATH decides which one is imported.
$(FRAMEWORK_TESTS): test-framework-%: tests/frameworks/requirements/%.txt venv
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(FRAMEWORK_ENVS)/$*
	$(VENV)/bin/uv pip install --quiet --exact --compile-bytecode --python $(FRAMEWORK_ENVS)/$* \
		--requirement $< --group test --editable .
	PYTHONPATH=$(CURDIR) $(LAUNCHER) $(FRAMEWORK_ENVS)/$*/bin/python -m pytest -q -p no:cacheprovider \
		--confcutdir=tests/frameworks tests/frameworks --framework=$* $(PYTEST_ARGS)
