PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell grep -rl --include='*.py' '^. cython:' src)

.PHONY: demo test test-exhaustive lint benchmark clean

demo: .venv/.built
	$(BIN)/carina compile examples/keyword_cnn.tflite --accelerator-config ethos-u55-128 --output-dir output
	$(BIN)/carina verify examples/keyword_cnn.tflite output/keyword_cnn_vela.tflite

test: .venv/.developer .venv/tosa/.installed
	$(BIN)/pytest -q -n auto

test-exhaustive: .venv/.developer .venv/tosa/.installed
	$(BIN)/pytest -q -n auto -m exhaustive

lint: .venv/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

# Times an installed wheel, as users have it.
benchmark: .venv/.developer
	$(PYTHON) -m venv --clear build/benchmark
	build/benchmark/bin/pip install -q . ethos-u-vela==5.2.0
	build/benchmark/bin/python benchmarks/compile_time.py

clean:
	rm -rf .venv build output src/*.egg-info
	find src -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q 'setuptools>=77' 'cython>=3.1'
	CARINA_COMPILE=nothing $(BIN)/pip install -q --no-build-isolation -e .
	touch $@

# A compiled module hides its source, so it is rebuilt whenever that changes.
.venv/.built: $(SOURCES) | .venv/.installed
	$(BIN)/python setup.py -q build_ext --inplace
	touch $@

.venv/.developer: pyproject.toml | .venv/.built
	CARINA_COMPILE=nothing $(BIN)/pip install -q --no-build-isolation -e '.[dev]'
	touch $@

# The real client, with the drop-in in Vela's place. It takes about 2 GB, so it has an environment of its own.
CLIENT ?= build/executorch
.PHONY: test-executorch
test-executorch:
	$(PYTHON) -m venv $(CLIENT)
	$(CLIENT)/bin/pip install -q torch==2.13.0
	$(CLIENT)/bin/pip install -q --no-deps executorch==1.4.1 torchao==0.18.0
	$(CLIENT)/bin/pip install -q --no-warn-conflicts . ./compat tosa-tools==2026.5.0 ml_dtypes==0.5.1 \
		packaging pandas pyyaml ruamel.yaml tabulate
	$(CLIENT)/bin/python tests/clients/executorch_client.py

# The TOSA reference model pins its dependencies tightly, so it has an environment of its own.
.venv/tosa/.installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/tosa
	.venv/tosa/bin/pip install -q tosa-tools==2026.11.0
	touch $@
