# `make demo` and `make test` set up all that they need: Python packages in .venv, servers in .cache.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-setup test-docker dashboards lint clean

demo: .venv/installed
	@$(BIN)/stream-explainer demo

test: .venv/installed-test
	$(MAKE) --no-print-directory --jobs 2 lint test-setup
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist worksteal

# The tests start the command many times, so its bytecode is written even if Python is set not to.
test-setup: .venv/installed-test
	$(BIN)/python -m tests.services.setup
	$(BIN)/python -m compileall -q stream_explainer tests benchmarks
	$(BIN)/python -m stream_explainer.runtime.warm_up

# Needs a Docker engine with Compose, and ports 3000, 9090, 9093 and 9464 free.
test-docker: .venv/installed-test
	$(BIN)/pytest tests/deploy/docker_stack.py

dashboards: .venv/installed-test
	$(BIN)/python -m deploy.grafana.generate

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf .venv .cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m stream_explainer.runtime.warm_up
	@touch $@

.venv/installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	@touch $@ .venv/installed
