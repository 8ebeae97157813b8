PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ZOO_VENV := build/zoo-venv
INSTALL = -m pip install --quiet --disable-pip-version-check -c constraints.txt

export PATH := $(abspath $(BIN)):$(PATH)
export ORT_DISABLE_TELEMETRY := 1
export OPENBLAS_NUM_THREADS := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint types unit filecheck test-slow test-gpu test-hosts test-models test-peers test-zoo fuzz conformance bench zoo

help:  ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: $(VENV)/.installed  ## build a small model, show its IR, compile it and check the result
	$(BIN)/python examples/demo.py

test: lint types unit filecheck  ## the linter, the type checker, pytest and lit

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(VENV)/.installed-dev
	$(BIN)/basedpyright --pythonpath $(BIN)/python

unit: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto -m "not slow and not zoo"

filecheck: $(VENV)/.installed-dev
	$(BIN)/lit -sv filecheck

test-slow: $(VENV)/.installed-dev $(VENV)/.installed-examples $(VENV)/.installed-iree  ## other targets, sanitizers, the wheel, the browser
	$(BIN)/pytest -q -n auto -m "slow and not zoo"

test-gpu: $(VENV)/.installed-dev  ## the tests that need NVIDIA's driver
	$(BIN)/pytest -q -n auto -m "gpu and not zoo"

# A target that this machine can run, and the kilobytes of its caches.
HOSTS ?= generic $(if $(filter x86_64 amd64,$(shell uname -m)),x86-64-v3,aarch64),48,2048,107520

test-hosts: $(VENV)/.installed-dev  ## pytest again, on machines with other vectors and caches
	for host in $(HOSTS); do \
	    TENFOLD_TEST_HOST=$$host PYTHONPATH=$(CURDIR)/tests/other_host $(MAKE) unit || exit; \
	done

test-zoo: $(VENV)/.installed-dev $(VENV)/.installed-iree zoo  ## real models against onnxruntime
	$(BIN)/pytest -q -m zoo

MODELS := resblock minilm piper

test-models: $(VENV)/.installed-dev | $(ZOO_VENV)/bin/python  ## three real models, which it exports
	$(ZOO_VENV)/bin/python $(INSTALL) -e ".[diffusion]" onnxruntime transformers scikit-image
	$(ZOO_VENV)/bin/python -m benchmarks.export_zoo $(MODELS)
	$(BIN)/pytest -q -m zoo tests/zoo -k "(both_shapes or float64) and ($(subst $() , or ,$(MODELS))) and not _ts"

test-peers: | $(ZOO_VENV)/bin/python  ## against transformers and the makers of classical models, in an environment of their own
	$(ZOO_VENV)/bin/python $(INSTALL) -e ".[export,testing]" pytest pytest-xdist skl2onnx onnxmltools xgboost-cpu lightgbm
	$(ZOO_VENV)/bin/pytest -q -n auto tests/peers

fuzz: $(VENV)/.installed-dev  ## 10,000 random graphs
	$(BIN)/python -m tests.fuzz --count 10000 $(ARGS)

conformance: $(VENV)/.installed-dev  ## ONNX's own node tests
	$(BIN)/python -m tests.conformance $(ARGS)

bench: $(VENV)/.installed-bench zoo  ## time the zoo beside onnxruntime and OpenVINO
	$(BIN)/python -m benchmarks.compare $(ARGS)

zoo: benchmarks/zoo/.exported  ## export the real models (installs PyTorch, downloads weights)

benchmarks/zoo/.exported: | $(ZOO_VENV)/bin/python
	$(ZOO_VENV)/bin/python $(INSTALL) -e ".[zoo]"
	$(ZOO_VENV)/bin/python -m benchmarks.export_zoo
	$(ZOO_VENV)/bin/python -m benchmarks.export_decoders
	$(ZOO_VENV)/bin/python -m benchmarks.export_vision
	touch $@

$(VENV)/bin/python $(ZOO_VENV)/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -e ".[$*]"
	touch $@
