# Overhead against the rivals, each in its own cached environment, and the soak.

BENCH_ENVS ?= $(HOME)/.cache/agent-otel/bench
BENCH_CONTESTANTS := agent-otel official openinference openllmetry

.PHONY: bench bench-envs

bench: bench-envs ## Print the tables of docs/performance.md
	$(BENCH_ENVS)/agent-otel/bin/python -m benchmarks --environments $(BENCH_ENVS) $(BENCH_ARGS)

bench-envs: venv
	for name in $(BENCH_CONTESTANTS); do \
		$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python \
			$(BENCH_ENVS)/$$name && \
		$(VENV)/bin/uv pip install --quiet --exact --compile-bytecode \
			--python $(BENCH_ENVS)/$$name --requirement benchmarks/environments/$$name.txt || exit; \
	done
