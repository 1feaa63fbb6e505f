PYTHON ?= python3
VENV ?= .venv
JOBS ?= 4
DATABASES ?= mysql mariadb sqlite
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=$(JOBS) --dist=worksteal

# The tests and the demo each name their own settings.
unexport DJANGO_SETTINGS_MODULE

.PHONY: demo test test-quick test-integrations lint bench chaos

demo: $(VENV)/.demo
	@exec $(BIN)/python -m project.runner

test: $(VENV)/.test node_modules
	$(call npm,test)
	$(PYTEST) -m "not integration" $(ARGS)
	for each in $(DATABASES); do $(PYTEST) -m every_database --database=$$each $(ARGS) || exit; done

test-quick: $(VENV)/.test node_modules
	$(PYTEST) -m "not slow and not integration" $(ARGS)

test-integrations: $(VENV)/.test
	$(PYTEST) -m integration $(ARGS)

lint: $(VENV)/.lint node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(call npm,run lint)
	$(call npm,run typecheck)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/.test node_modules
	$(BIN)/python -m tests.chaos $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@

node_modules: package.json
	$(call npm,install --no-audit --no-fund --no-package-lock && touch $@)

ifneq ($(shell command -v npm),)
npm = npm $(1)
else
npm = @echo "Skipped the JavaScript step, as Node.js is not installed"; [ "$$CI" != true ]
endif
