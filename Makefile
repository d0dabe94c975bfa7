# Everything is installed inside the checkout: Python packages in .venv, other programs in .cache.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-vm lint generate bench agreement controller explain fleet plugin scheduler schedulers slots soak fuzz clean

demo: $(READY) ## Start a cluster and the daemon, and watch the object follow a late plugin and a pod
	@$(BIN)/python -m hack.demo

test: lint ## Lint, types, import rules and all tests
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

test-vm: $(READY) ## The chart's DaemonSet on a real NUMA kernel, in a QEMU guest (root)
	$(BIN)/pytest -v tests/vm $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(READY) ## Regenerate the protobuf stubs, the chart's schema and the plain manifests
	$(BIN)/python -m hack.generate_stubs
	$(BIN)/python -m hack.generate_schema
	$(BIN)/python -m hack.generate_manifests

bench: $(READY) ## Speed and cost, beside any peer (root)
	$(BIN)/python -m hack.bench $(ARGS)

agreement controller explain fleet plugin scheduler schedulers slots soak: $(READY) ## The long runs; see docs/performance.md
	$(BIN)/python -m hack.bench.$@ $(ARGS)

fuzz: $(READY) ## Fuzz the parsers with new random inputs
	$(BIN)/pytest -n 2 --hypothesis-profile=fuzz tests/unit/parsing/test_fuzz.py $(ARGS)

clean:
	rm -rf .venv .cache build dist *.egg-info

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-cache-dir --editable '.[dev]'
	@touch $@
