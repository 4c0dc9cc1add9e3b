# Every target sets up what it needs. PYTHON picks the interpreter (3.10 to 3.13), ARGS goes to pytest.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements/lock.txt
# Some images set this, and then each of the tests' many processes compiles NeMo again.
unexport PYTHONDONTWRITEBYTECODE
FORK := $(BIN)/python scripts/fork.py
BUILD_INPUTS := setup.py CHANGELOG.md NOTICE requirements/upstream.sha256 $(wildcard scripts/forklib/*.py)
BUILD_INPUTS += $(shell find patches)
BENCHMARKS := $(addprefix benchmark-,loss joint ranks guards memory workers sources doctor stalls resume import)

.PHONY: install demo benchmark $(BENCHMARKS)
.PHONY: test test-all test-gpu test-versions lint format typecheck reproduce verify lock
.NOTPARALLEL:

install: $(VENV)/.fork $(VENV)/.triton

$(VENV)/.tools: requirements/dev.txt requirements/lock.txt requirements/old-numba.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --requirement requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/old-numba -r requirements/old-numba.txt
	touch $@

# A CPU build of torch brings no Triton. It is then installed apart, where only the tests of our kernels look.
$(VENV)/.triton: $(VENV)/.tools
	$(BIN)/python -c "import triton" 2>/dev/null || \
		$(PIP_INSTALL) --no-deps --upgrade --target $(VENV)/triton "triton; sys_platform == 'linux'"
	touch $@

$(VENV)/.fork: $(VENV)/.tools $(BUILD_INPUTS) build/editable/nemo/__init__.py
	$(PIP_INSTALL) --editable ".[asr,cu13]"
	$(FORK) fetch
	touch $@

# Has no recipe of its own: if the assembled tree is deleted, the install above runs again.
build/editable/nemo/__init__.py:

demo: install
	$(BIN)/python -u scripts/demo.py

benchmark: benchmark-loss

$(BENCHMARKS): install
	$(BIN)/python scripts/benchmark.py $(@:benchmark-%=%) $(ARGS)

test: install
	$(BIN)/python -m pytest -n $(JOBS) --without-slow $(ARGS)

test-all: install
	$(BIN)/python -m pytest -n $(JOBS) $(ARGS)

test-gpu: install
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch sees no GPU')"
	$(BIN)/python -m pytest -m gpu $(ARGS)

test-versions: install
	$(BIN)/python scripts/versions.py --jobs $(JOBS) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

typecheck: install
	$(BIN)/mypy

reproduce: install
	PYTEST_ADDOPTS="-n $(JOBS)" $(FORK) reproduce

verify: install
	$(FORK) verify --jobs $(JOBS)

# Keeps the versions that still fit. ARGS=--upgrade moves them all.
lock: $(VENV)/.tools
	echo ".[asr,cu13]" | $(BIN)/uv pip compile requirements/dev.txt - --universal --python-version 3.10 --quiet \
		--no-header --no-annotate --no-emit-package nemo-toolkit --output-file requirements/lock.txt $(ARGS)
