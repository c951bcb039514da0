PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint warm-start

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/accelerate launch --quiet --num_processes 1 train.py

test: install
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The demo's initial student. The run's settings name local folders, so they are not shipped.
warm-start: install
	$(BIN)/accelerate launch --quiet --num_processes 1 train.py experiment=demo_warm_start
	$(BIN)/python -m scripts.export source=runs/demo_warm_start weights=ema dtype=float16 out=runs/warm_start overwrite=true
	cp runs/warm_start/config.json runs/warm_start/*.safetensors models/bundled/demo_warm_start/
