# Each target fetches the programs it needs, and none touches your current cluster. See docs/internals/contributing.md.

export LAB_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ark-lab
TARGET := $(or $(CARGO_TARGET_DIR),target)
LAB := tests/lab/lab
# The lab's programs come last, so that they only fill gaps.
TOOLS := PATH="$$PATH:$(LAB_TOOLS)/bin"
CARGO := $(TOOLS) cargo
SCRIPTS := $(wildcard .ci/*) $(LAB) tests/lab/ark-run tests/lab/cargo-runner tests/lab/kind $(filter-out %.py,$(wildcard scripts/*))
PYTHON := tests/lab tests/bench $(wildcard scripts/*.py)

RUNS ?= 300
SEED ?= 0

.PHONY: help demo build-tests test test-full lint lint-others audit generate image chaos bench rust

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: rust ## Back up, delete and restore an application and its data in a throwaway cluster
	$(CARGO) build --locked
	@$(LAB) with --node-if-possible scripts/demo $(TARGET)/debug

# Side by side, since each spends minutes on the network or on one core.
build-tests: rust
	$(LAB) install suite & $(CARGO) test --locked --no-run; built=$$?; wait $$! && exit $$built

test: build-tests ## Run every test
	$(CARGO) test --locked --no-fail-fast

test-full: build-tests ## Run the tests again that scale: with data of full size, and on every kind of store
	ARK_TEST_FULL=1 ARK_TEST_TIMEOUT=3h $(CARGO) test --locked --test it -- faults:: volume::database:: with_ext4 ui::node a_bad_deploy

lint: lint-others ## Check formatting, lints, the chart, the workflows and the licences of dependencies
	$(CARGO) clippy --locked --all-targets -- --deny warnings

lint-others: rust
	@$(LAB) install lint
	$(CARGO) fmt --check
	$(TOOLS) shellcheck --external-sources --check-sourced $(SCRIPTS)
	$(TOOLS) ruff check --no-cache --line-length 120 --select B,E,F,I,UP $(PYTHON)
	$(TOOLS) mypy --strict --cache-dir /dev/null $(PYTHON)
	$(TOOLS) helm lint --strict --quiet charts/ark --values tests/it/ecosystem/every-value.yaml
	$(TOOLS) actionlint .github/workflows/*.yaml
	$(CARGO) deny --locked check --deny warnings licenses bans sources

audit: rust ## Check the dependencies against the RustSec advisories, which this fetches
	@$(LAB) install audit
	$(CARGO) deny --locked check advisories

generate: rust ## Rewrite the manifests and reference pages that come from the code
	ARK_GENERATE=1 $(CARGO) test --locked --lib generated

image: rust ## Write target/ark-image.tar, an OCI archive of localhost/ark:dev
	@$(LAB) install image
	$(CARGO) build --locked --release
	$(TOOLS) scripts/notices.py >$(TARGET)/release/THIRD-PARTY-NOTICES
	scripts/build-image $(TARGET)/release $(TARGET)/ark-image.tar

chaos: rust ## Run RUNS seeded fault cases on each kind of store, starting at SEED
	ARK_FAULT_RUNS=$(RUNS) ARK_FAULT_SEED=$(SEED) ARK_TEST_TIMEOUT=24h $(CARGO) test --locked --test it faults:: -- --nocapture

bench: image ## Measure the shipped Jobs beside their floors; ARGS go to tests/bench/bench.py
	@$(LAB) install bench
	@tests/bench/bench.py $(TARGET)/release --out $(TARGET)/bench $(ARGS)

rust:
	@$(LAB) install rust
