PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FLOORS := $(VENV)/floors
CUDA ?= 13
GPU := $(VENV)/cuda$(CUDA)

.PHONY: demo test lint nvrtc floors gpu

demo: $(VENV)/.installed
	$(BIN)/learnpool run digits

test: $(VENV)/.installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Without NVRTC, the tests that compile the kernels are skipped.
nvrtc: $(VENV)/.installed-test
	$(BIN)/pip install --quiet --editable ".[nvrtc]"
	$(BIN)/python -c "from cuda.bindings import nvrtc; nvrtc.nvrtcVersion()"

# The digits, on the lowest version of each dependency that setup.cfg allows.
floors: $(VENV)/.installed-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --editable .
	$(FLOORS)/bin/learnpool run digits --out $(FLOORS)/run

# The tests and the timings on a card, in an environment that has only one version of CUDA.
gpu:
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/pip install --quiet --editable ".[cuda$(CUDA),test,torch,onnx]"
	$(GPU)/bin/pytest --gpu
	$(GPU)/bin/python benchmarks/gpu.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-test: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[test,torch,onnx]"
	touch $@ $(VENV)/.installed
