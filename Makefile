# Each target fetches the programs it needs, and none touches your current cluster. See docs/contributing.md.

export LAB_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ark-lab
TARGET := $(or $(CARGO_TARGET_DIR),target)
LAB := tests/lab/lab
# The lab's programs come last, so that they only fill gaps.
TOOLS := PATH="$$PATH:$(LAB_TOOLS)/bin"
CARGO := $(TOOLS) cargo
SCRIPTS := .ci/run $(LAB) tests/lab/cargo-runner $(wildcard scripts/*)

RUNS ?= 300
SEED ?= 0
OBJECTS ?= 100000

.PHONY: help demo test lint generate image chaos scale rust

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10

demo: rust ## Back up, delete and restore an application in a throwaway control plane
	$(CARGO) build --locked
	@$(LAB) with --no-node scripts/demo $(TARGET)/debug

test: rust ## Run every test
	$(CARGO) test --locked --no-fail-fast

lint: rust ## Check formatting and lints
	@$(LAB) install lint
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- --deny warnings
	$(TOOLS) shellcheck --external-sources --check-sourced $(SCRIPTS)
	$(TOOLS) ruff check --no-cache --line-length 120 --select B,E,F,I,UP tests/lab
	$(TOOLS) mypy --strict --cache-dir /dev/null tests/lab

generate: rust ## Rewrite the manifests and reference pages that come from the code
	ARK_GENERATE=1 $(CARGO) test --locked --lib generated

image: rust ## Write target/ark-image.tar, an OCI archive of localhost/ark:dev
	@$(LAB) install image
	$(CARGO) build --locked --release
	scripts/build-image $(TARGET)/release $(TARGET)/ark-image.tar

chaos: rust ## Run RUNS seeded fault cases, starting at SEED
	ARK_FAULT_RUNS=$(RUNS) ARK_FAULT_SEED=$(SEED) ARK_TEST_TIMEOUT=24h $(CARGO) test --locked --test it faults:: -- --nocapture

scale: image ## Time a backup and a restore of OBJECTS objects in Jobs limited to 128 MiB
	@$(LAB) with scripts/scale $(TARGET)/release $(OBJECTS)

rust:
	@$(LAB) install rust
