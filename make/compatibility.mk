# What users really install: built packages, other Pythons, and old dependencies.

# LangChain would lift the floors, so its tests here are left to `make test`.
VERSION_TESTS := tests/core tests/containment tests/policies tests/telemetry tests/pipeline \
	-k "not real_langchain"
# pyenv's other versions are not on PATH, so ask it first.
NEWEST_PYTHON ?= $(or $(shell ls -d "$$(pyenv root 2>/dev/null)"/versions/3.*/bin/python \
	2>/dev/null | sort -V | tail -n 1),python3)

.PHONY: test-packaging test-versions test-lowest test-newest

test-packaging: venv
	$(VENV)/bin/pytest tests/packaging

test-versions: venv
	$(MAKE) --keep-going --old-file=venv test-lowest test-newest

test-lowest: venv
	$(UV) venv --quiet --clear --python $(VENV)/bin/python $(VENV)-lowest
	$(UV) pip compile --quiet --no-deps --resolution lowest-direct --python $(VENV)-lowest \
		pyproject.toml > $(VENV)-lowest/floors.txt
	$(INSTALL) --python $(VENV)-lowest --constraint $(VENV)-lowest/floors.txt \
		--editable '.[openai]' --group test --group parallel --group workers
	$(VENV)-lowest/bin/pytest -q -p no:cacheprovider $(PARALLEL) $(VERSION_TESTS) $(PYTEST_ARGS)

test-newest: venv
	$(UV) venv --quiet --clear --python $(NEWEST_PYTHON) $(VENV)-newest
	$(INSTALL) --upgrade --python $(VENV)-newest \
		--editable '.[openai]' --group test --group parallel --group workers
	$(VENV)-newest/bin/python --version
	$(VENV)-newest/bin/pytest -q -p no:cacheprovider $(PARALLEL) $(VERSION_TESTS) $(PYTEST_ARGS)
