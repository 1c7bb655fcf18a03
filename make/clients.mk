# The client contract, on the providers' newest SDKs and on those of a year before.

CLIENT_RELEASES := newest 2026-01-01
CLIENT_TESTS := $(addprefix test-clients-,$(CLIENT_RELEASES))

.PHONY: test-clients $(CLIENT_TESTS) freeze-clients

test-clients: venv
	$(MAKE) $(TWO_AT_A_TIME) $(CLIENT_TESTS)

$(CLIENT_TESTS): ENVIRONMENT = $(FRAMEWORK_ENVS)/clients-$*
$(CLIENT_TESTS): test-clients-%: tests/clients/requirements/%.txt venv
	$(call install_environment,--requirement $<)
	PYTHONPATH=$(CURDIR) $(SANDBOX) $(ENVIRONMENT)/bin/python -m pytest -q -rsfE \
		-p no:cacheprovider --confcutdir=tests/clients tests/clients $(PYTEST_ARGS)

freeze-clients: venv
	pins=$$($(UV) pip compile --quiet --no-header --no-annotate \
		--python-version 3.11 --python-platform linux \
		--exclude-newer 2026-01-01T23:59:59Z tests/clients/requirements/2026-01-01.in) \
		&& echo "$$pins" > tests/clients/requirements/2026-01-01.txt
