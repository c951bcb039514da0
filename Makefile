PYTHON ?= python3
BIN := .venv/bin
LAUNCH := $(BIN)/accelerate launch --quiet --config_file conf/accelerate/one_process.yaml

.PHONY: install demo test test-slow lint gpu-check warm-start

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(LAUNCH) train.py

test: install
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: install
	$(BIN)/python -m scripts.gpu_check $(ARGS)

# The demo's initial student. The run's settings name local folders, so they are not shipped.
warm-start: install
	$(LAUNCH) train.py experiment=demo_warm_start
	$(BIN)/python -m scripts.export source=runs/demo_warm_start weights=ema dtype=float16 out=runs/warm_start overwrite=true
	cp runs/warm_start/config.json runs/warm_start/*.safetensors models/bundled/demo_student/
