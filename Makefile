PYTHON ?= python3
BIN := .venv/bin
LAUNCH := $(BIN)/accelerate launch --quiet --config_file conf/accelerate/one_process.yaml

.PHONY: install demo test test-slow lint gpu-check warm-start docs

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

docs: install
	$(BIN)/python -m trainer.config.manual > docs/keys.md
	$(BIN)/python -m trainer.tracking.goals > docs/scores.md

# A student like the demo's. Stored runs depend on the bundled ones, so a new one ships only under a new name.
warm-start: install
	$(LAUNCH) train.py experiment=demo_warm_start
	$(BIN)/python -m scripts.export source=runs/demo_warm_start weights=ema dtype=float16 out=runs/warm_start overwrite=true
