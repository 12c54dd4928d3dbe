PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA ?= 13
GPU := $(VENV)/cuda$(CUDA)

.PHONY: demo test lint nvrtc gpu

demo: $(VENV)/.installed
	$(BIN)/learnpool run digits

test: $(VENV)/.installed-test
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Without NVRTC, the tests that compile the kernels are skipped.
nvrtc: $(VENV)/.installed-test
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[nvrtc]"
	$(BIN)/python -c "from cuda.bindings import nvrtc; nvrtc.nvrtcVersion()"

# The tests and the timings on a card, in an environment that has only one version of CUDA.
gpu:
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/pip install --quiet --editable ".[cuda$(CUDA),test,torch,onnx]"
	$(GPU)/bin/pytest --gpu
	LEARNPOOL_CUDA_GRAPHS=1 $(GPU)/bin/python benchmarks/gpu.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-test: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[test,torch,onnx]"
	touch $@ $(VENV)/.installed
