# Temporal's development server, on which two adapters' suites run workflows.

.PHONY: temporal-server

test-framework-pydantic_ai test-framework-openai_agents: temporal-server

temporal-server:
	stack/install.sh temporal-1.7.0
