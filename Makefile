PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check pytest test-lowest docs

demo: .venv/.run
	$(BIN)/rayknit demo --out demo --overwrite

test: .venv/.dev
	$(MAKE) -j2 --output-sync --no-print-directory check pytest

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

pytest: .venv/.dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# Needs uv. The test tools must not raise a version, so the tests that need gammapy are left out.
test-lowest:
	uv venv -q --clear --python $(PYTHON) .venv-lowest
	uv pip install -q --python .venv-lowest --resolution lowest-direct --only-binary :all: \
		-r pyproject.toml --extra cta --extra tune --extra cluster
	uv pip install -q --python .venv-lowest -e . pytest hypothesis torch-geometric
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q --ignore tests/test_wheel.py \
		--ignore tests/stereo/irf --ignore tests/stereo/dl3/test_store.py --ignore tests/test_manual.py

docs: .venv/.dev
	$(BIN)/sphinx-build -W -q docs docs/_build

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[cta]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[all,dev]"
	touch $@ .venv/.run
