# Frameworks that have no adapter, and are watched through their own spans.

.PHONY: test-bridged

test-bridged: ENVIRONMENT = $(FRAMEWORK_ENVS)/bridged
test-bridged: tests/bridged/requirements.txt venv
	$(call install_environment,--requirement $<)
	PYTHONPATH=$(CURDIR) $(SANDBOX) $(ENVIRONMENT)/bin/python -m pytest -q -rsfE \
		-p no:cacheprovider --confcutdir=tests/bridged tests/bridged $(PYTEST_ARGS)
