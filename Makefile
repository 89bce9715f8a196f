# The newest Python that runs here: it gets the newest JAX, which is much faster on a CPU.
CANDIDATES := $(foreach v,3.13 3.12,python$(v) $(wildcard $(HOME)/.pyenv/versions/$(v).*/bin/python)) python3 python3.11
PYTHON ?= $(shell for p in $(CANDIDATES); do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
UV_INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python
QUICK := tests/test_docs.py tests/models/test_equations.py tests/search/test_functions.py tests/search/test_beam.py \
	tests/training/test_step.py tests/training/test_library.py tests/training/test_config.py \
	tests/data/test_corpus.py tests/data/test_batches.py tests/metrics/test_scoring.py

# Without cached bytecode, every process that a test starts spends seconds importing JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: check demo docs lint pytest test rehearsal

demo: $(VENV)/installed
	$(BIN)/s2sjax demo

docs: $(VENV)/installed
	$(BIN)/python docs/build_api.py
	$(BIN)/python docs/build_config.py
	$(BIN)/python docs/plot_training_time.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The quick tier: no peer, no cluster and no whole command, but each part against its oracle.
check: lint
	$(BIN)/pytest -q -n 2 --dist loadfile $(QUICK)

# Side by side, since mypy uses one core.
test: $(VENV)/installed-dev
	$(MAKE) -j 2 -k lint pytest

# Three workers for two cores, since many tests wait for other processes.
pytest: $(if $(filter Linux,$(shell uname)),$(VENV)/installed-gpu-compiler,$(VENV)/installed-dev)
	$(BIN)/pytest -q -n 3 --dist loadfile

# Slow: a launch from start to end, with real installs. See docs/hardware.md.
rehearsal: $(VENV)/installed-dev
	$(BIN)/python -m tests.cloud.rehearsal $(VENV)/rehearsal

$(BIN)/pip:
	$(if $(PYTHON),,$(error s2sjax needs Python 3.11 or later))
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e .
	touch $@

# uv takes a third of pip's time. PyTorch comes by pip, which is often set to find a build without CUDA's gigabytes.
$(VENV)/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -q --no-compile --no-deps uv $$(grep -o 'torch==.*' setup.cfg)
	$(UV_INSTALL) -e '.[dev]'
	touch $@

# Beside the environment and not in it, where JAX would complain of a missing GPU at every start.
$(VENV)/installed-gpu-compiler: $(VENV)/installed-dev
	rm -rf $(VENV)/gpu-compiler
	$(UV_INSTALL) --target $(VENV)/gpu-compiler \
		jax-cuda13-plugin==$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') \
		nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-nvjitlink nvidia-nvvm
	touch $@
