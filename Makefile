# Everything is installed inside the checkout: Python packages in .venv, other programs in .cache.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

.PHONY: help demo test test-long test-neighbours test-vm lint generate fuzz clean bench bench-controller bench-fleet bench-kubectl-topo \
	bench-nrt-scheduler bench-slot-backlog bench-waves bench-webhook bench-karpenter explain advice-agreement object-agreement plan-agreement slot-agreement soak soak-webhook \
	preemptions bench-alignment bench-burst bench-preemptor bench-failed-attempt bench-webhook-flood

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-21s %s\n", $$1, $$2}' Makefile

demo: $(READY) ## Start a cluster, and watch the webhook align a pod and the object follow the node
	@$(BIN)/python -m hack.demo

test: lint ## Lint, types, import rules and the tests
	$(PYTEST) -m "not long" $(ARGS)

test-long: $(READY) ## The tests that take too long for `make test` (root)
	$(PYTEST) -m long $(ARGS)

test-neighbours: $(READY) ## The webhook beside Karpenter, Kueue and others, from the folder PEERS (root)
	PEERS=$(PEERS) $(BIN)/pytest -v tests/neighbours $(ARGS)

test-vm: $(READY) ## The chart's DaemonSet on a real NUMA kernel, in a QEMU guest (root)
	$(BIN)/pytest -v tests/vm $(ARGS)

lint: $(READY) ## Style, types and import rules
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

bench-controller: $(READY) ## The controller's cost with 5,000 Nodes
	$(BIN)/python -m hack.bench.controller $(ARGS)

bench-fleet: $(READY) ## The load that 500 daemons put on the API server
	$(BIN)/python -m hack.bench.fleet $(ARGS)

bench-kubectl-topo: $(READY) ## The speed of kubectl topo with 5,000 Nodes and 100,000 pods
	$(BIN)/python -m hack.bench.kubectl_topo $(ARGS)

bench-nrt-scheduler: $(READY) ## A backlog under a scheduler that reads the object (root)
	$(BIN)/python -m hack.bench.nrt_scheduler $(ARGS)

bench-slot-backlog: $(READY) ## A backlog under the default scheduler, with and without slots (root)
	$(BIN)/python -m hack.bench.slot_backlog $(ARGS)

bench-waves: $(READY) ## Bursts on four kubelets, with the webhook and with its alternatives (root)
	$(BIN)/python -m hack.bench.waves $(ARGS)

bench-webhook: $(READY) ## The webhook's cost with 500 and with 5,000 Nodes (16 GiB of memory)
	$(BIN)/python -m hack.bench.webhook.scale $(ARGS)

bench-alignment: $(READY) ## Waves under best-effort, with each way of aligning pods (root)
	$(BIN)/python -m hack.bench.alignment $(ARGS)

bench-burst: $(READY) ## How much later a burst of small pods starts with the webhook (root)
	$(BIN)/python -m hack.bench.webhook.burst $(ARGS)

bench-webhook-flood: $(READY) ## A replica under a cap of 1Gi, while strangers and huge pods load it (root)
	$(BIN)/python -m hack.bench.webhook.flood $(ARGS)

bench-karpenter: $(READY) ## What the webhook's term costs Karpenter (root)
	$(BIN)/python -m hack.bench.webhook.karpenter_cost $(ARGS)

bench-preemptor: $(READY) ## How much later a preemptor starts with the webhook (root)
	$(BIN)/python -m hack.bench.preemption.delay $(ARGS)

bench-failed-attempt: $(READY) ## The scheduler's CPU for a waiting pod beside 5,000 labelled Nodes
	$(BIN)/python -m hack.bench.preemption.scheduler_cost $(ARGS)

explain: $(READY) ## Compare explain's verdicts with the real kubelet's (root)
	$(BIN)/python -m hack.bench.explain_agreement $(ARGS)

advice-agreement: $(READY) ## Give explain's advice for random pods to the real kubelet (root)
	$(BIN)/python -m hack.bench.advice_agreement $(ARGS)

object-agreement: $(READY) ## Compare the object's amounts with the real kubelet's verdicts (root)
	$(BIN)/python -m hack.bench.object_agreement $(ARGS)

plan-agreement: $(READY) ## Compare plan with the real kubelet after its policy is switched on (root)
	$(BIN)/python -m hack.bench.plan_agreement $(ARGS)

slot-agreement: $(READY) ## Compare the slots with what the real kubelet admits, and time them (root)
	$(BIN)/python -m hack.bench.slot_agreement $(ARGS)

soak: $(READY) ## Half an hour of churn and crashes (root)
	$(BIN)/python -m hack.bench.soak $(ARGS)

soak-webhook: $(READY) ## Half an hour of waves, while the webhook and all around it fail (root)
	$(BIN)/python -m hack.bench.webhook.soak $(ARGS)

preemptions: $(READY) ## Seeded scenes of preemption, whose evictions an observer judges (root)
	$(BIN)/python -m hack.bench.preemption $(ARGS)

fuzz: $(READY) ## Fuzz the parsers with new random inputs
	$(BIN)/pytest -n 2 --hypothesis-profile=fuzz tests/unit/parsing/test_fuzz.py $(ARGS)

clean: ## Remove all that make has installed or built
	rm -rf .venv .cache build dist *.egg-info

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-cache-dir --editable '.[dev]'
	@touch $@
