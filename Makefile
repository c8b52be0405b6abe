PYTHON ?= python3
BIN := .venv/bin
# A second environment with the previous TVM and without this package, for --tvm-python.
OLD_TVM := .venv/tvm-0.26

PYTEST := $(BIN)/pytest tests -n auto --dist=worksteal

.PHONY: run cuda test test-integration test-slow test-all lint

run: .venv/.ready
	$(BIN)/pytest suites/test_accuracy.py -q $(ARGS)
	$(BIN)/tvm-harness report

# Real CUDA builds of the small cases. It needs nvcc, and no GPU.
cuda: .venv/.ready
	$(BIN)/pytest suites/test_accuracy.py -q \
		--device=emulated-cuda --model=models/cases --opt-level=2 $(ARGS)

# The three tiers of the harness's own tests. See docs/contributing.md.
test: .venv/.ready
	$(PYTEST) -m "not integration and not slow" $(ARGS)

# These tests often wait for a server or a timeout, so one more process keeps the cores busy.
test-integration: .venv/.ready $(OLD_TVM)/.ready
	$(PYTEST) -n $$(($$(nproc) + 1)) -m "integration and not slow" $(ARGS)

test-slow: .venv/.ready $(OLD_TVM)/.ready
	$(PYTEST) -m slow $(ARGS)

test-all: .venv/.ready $(OLD_TVM)/.ready
	$(PYTEST) $(ARGS)

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

$(OLD_TVM)/.ready:
	$(PYTHON) -m venv $(OLD_TVM)
	$(OLD_TVM)/bin/python -m pip install --quiet "apache-tvm==0.26.*" apache-tvm-ffi==0.1.14.post1 \
		"onnx==1.24.*" "ml-dtypes!=0.7.0" "numpy<2.6"
	touch $@
