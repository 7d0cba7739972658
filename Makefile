VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
REQUIREMENTS := .python-version pyproject.toml constraints.txt
APPS := infrasound gas thz radar

.PHONY: demo test test-fast coverage lint bench fuzz soak models constraints

demo: $(VENV)/.box
	$(BIN)/edge-run --demo $(ARGS)

test: $(VENV)/.desktop
	$(PYTEST) $(ARGS)

test-fast: $(VENV)/.desktop
	$(PYTEST) -m 'not slow' $(ARGS)

# Coverage cannot see into compiled kernels. The second run calls each of them uncompiled.
coverage: $(VENV)/.desktop
	$(PYTEST) -m 'not slow' --cov --cov-report=
	$(BIN)/pytest tests/edge/kernels/test_uncompiled.py --cov --cov-append $(ARGS)

lint: $(VENV)/.desktop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.desktop
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python benchmarks/run.py $(ARGS)

fuzz: $(VENV)/.desktop
	$(INSTALL) atheris
	$(BIN)/python tests/fuzz/run.py $(ARGS)

soak: $(VENV)/.desktop
	VEDETTE_SOAK_DAYS=30 $(BIN)/pytest -s tests/soak

models: $(VENV)/.desktop
	for app in $(APPS); do \
	  $(BIN)/edge-train builtin $$app --seed 0 --out edge/vedette_edge/apps/$$app/builtin.bundle || exit; \
	done

# LiteRT requires backports.strenum, whose later releases exclude this Python. uv ignores that
# exclusion, and pip enforces it.
constraints: $(VENV)/.desktop
	echo 'backports.strenum==1.2.8' | $(BIN)/uv pip compile pyproject.toml --constraint - --quiet \
	  --python $(BIN)/python --all-extras --upgrade --no-header --no-annotate -o constraints.txt

$(VENV)/.box: $(REQUIREMENTS)
	scripts/create-venv $(VENV)
	@echo "Installing the box into $(VENV)"
	$(INSTALL) --editable .
	rm -f $(VENV)/.desktop
	touch $@

$(VENV)/.desktop: $(REQUIREMENTS)
	scripts/create-venv $(VENV)
	@echo "Installing the box, training and test tools into $(VENV)"
	$(INSTALL) --editable '.[train,dev]'
	touch $@ $(VENV)/.box
