# The project's commands. docs/building.md describes each target and variable.

export NX_SHARD_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nx_shard

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
VARIANT = plain
WERROR = yes
DURATION = 900

WITH_ELIXIR = sh scripts/toolchain.sh exec
MIX = $(WITH_ELIXIR) mix
NATIVE = --no-print-directory -f scripts/native.mk -j$(JOBS)
CHECKS = --no-print-directory -f scripts/checks.mk -j$(JOBS)
C_FILES = $(shell find c_src test/c bench scripts -name '*.[ch]')

# Steps share the cache and Mix's build folder, so only native.mk runs in parallel.
.NOTPARALLEL:
$(V).SILENT:
.PHONY: compile nif nif-inputs setup demo iex docs doctor bench test test-c test-elixir \
        sanitize soak fuzz accuracy lint lint-c lint-elixir format clean blas needs-nx which-nx \
        bench-kernels bench-models

compile: setup
	$(MIX) compile

# What `mix compile` calls, in other people's projects too, so it skips the set-up.
nif nif-inputs:
	$(MAKE) $(NATIVE) VARIANT=nif $@

blas:
	sh scripts/toolchain.sh ensure-blas

setup: blas
	$(WITH_ELIXIR) sh scripts/fetch_nx.sh
	$(if $(NX),$(MIX) nx.require)

needs-nx: setup
	$(MIX) nx.require

which-nx:
	$(MIX) nx.source

demo: setup
	$(MIX) run examples/digits/demo.exs

iex: setup
	$(WITH_ELIXIR) iex -S mix

docs: needs-nx
	MIX_ENV=dev $(MIX) docs --output _build/doc $(if $(WERROR),--warnings-as-errors) $(ARGS)

doctor: setup
	$(WITH_ELIXIR) sh scripts/doctor.sh

# Bumblebee 0.7 takes only Nx 0.12, so its models get a run of their own, here and in `soak`.
MODELS = $(filter models attention minilm% bert% resnet% vit% whisper% smollm2%,$(or $(ONLY),models))
KERNELS = $(filter-out $(MODELS),$(ONLY))
LLAMA = $(if $(filter models smollm2 smollm2:%bit,$(MODELS)),llama)
PEERS = $(NX_SHARD_CACHE)/peers

bench:
	$(if $(if $(ONLY),$(KERNELS),all),$(MAKE) --no-print-directory bench-kernels)
	$(if $(MODELS),$(MAKE) --no-print-directory bench-models NX=0.12 MIX_ENV=test)

bench-kernels: needs-nx
	sh scripts/peers.sh "$(PEERS)" jax
	$(MIX) run bench/run.exs --python "$(PEERS)/bin/python" $(ARGS) $(KERNELS)

bench-models: needs-nx
	sh scripts/peers.sh "$(PEERS)" onnx $(LLAMA)
	$(MIX) run bench/run.exs --models --python "$(PEERS)/bin/python" $(ARGS) $(MODELS)

test: test-c test-elixir

test-c: blas
	for variant in $(VARIANT); do $(MAKE) $(CHECKS) VARIANT=$$variant test || exit; done

sanitize:
	$(MAKE) --no-print-directory test-c VARIANT="asan tsan"

test-elixir: setup
	MIX_ENV=test $(MIX) compile $(if $(WERROR),--warnings-as-errors)
	$(MIX) test $(if $(WERROR),--warnings-as-errors) $(ARGS)

SOAK = $(or $(ONLY),$(patsubst test/soak/%_test.exs,%,$(wildcard test/soak/*_test.exs)))
SOAK_FILES = $(patsubst %,test/soak/%_test.exs,$(filter-out bumblebee%,$(SOAK)))
MODEL_SOAK_FILES = $(patsubst %,test/soak/%_test.exs,$(filter bumblebee%,$(SOAK)))

soak: needs-nx
	$(if $(SOAK_FILES),$(MIX) test --include soak $(SOAK_FILES) $(ARGS))
	$(if $(MODEL_SOAK_FILES),$(MAKE) --no-print-directory test-elixir NX=0.12 \
	  ARGS='--include soak $(MODEL_SOAK_FILES) $(ARGS)')

fuzz: blas
	sh scripts/toolchain.sh need clang
	$(MAKE) $(CHECKS) VARIANT=fuzz CC=clang DURATION=$(DURATION) fuzz

accuracy: blas
	$(MAKE) $(NATIVE) VARIANT=plain accuracy

lint: lint-c lint-elixir

lint-c: setup
	sh scripts/toolchain.sh need clang-format clang-tidy
	clang-format --dry-run --Werror $(C_FILES)
	$(MAKE) $(CHECKS) --keep-going VARIANT=plain lint

lint-elixir: setup
	$(MIX) format --check-formatted
	MIX_ENV=test $(MIX) compile --warnings-as-errors
	MIX_ENV=dev $(MIX) compile --warnings-as-errors
	MIX_ENV=dev $(MIX) run --no-start scripts/lint.exs
	MIX_ENV=dev $(MIX) run --no-start scripts/layers.exs

format:
	sh scripts/toolchain.sh need clang-format
	clang-format -i $(C_FILES)
	$(MIX) format

clean:
	rm -rf _build
