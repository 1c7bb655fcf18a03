.PHONY: stack test-stack dashboards

stack: venv ## Run the Collector, Jaeger, Prometheus and Alertmanager on loopback, without Docker
	$(VENV)/bin/python -m stack.native

test-stack: venv ## Test the shipped configs on the real servers (the first run builds them)
	for name in prometheus collector alertmanager jaeger prometheus-2.42 docker-compose-5.5.1 kubectl-1.34.3 ai-sdk; do \
		stack/install.sh $$name || exit; \
	done
	$(VENV)/bin/python -m pytest --timeout=900 tests/stack

dashboards: venv ## Write alerts/rules.yml and dashboards/*.json from their generators
	$(VENV)/bin/python -m stack.rules
	$(VENV)/bin/python -m dashboards.generate
