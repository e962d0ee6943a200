PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# The tests start many processes, which would each compile every dependency again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-fast lint browser faults fuzz bench

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/disa demo

test: $(INSTALLED)
	@[ "$$(id -u)" != 0 ] || $(MAKE) --no-print-directory browser || true
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-fast: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not broker and not slow' $(ARGS)

faults: $(INSTALLED)
	$(BIN)/python -m tests.faults $(ARGS)

fuzz: $(INSTALLED)
	nice $(BIN)/python -m tests.fuzz $(ARGS)

bench: $(INSTALLED)
	$(BIN)/uv pip install --python $(BIN)/python -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The dashboard's tests need Chromium. This installs Debian's, unless one is on PATH.
browser:
	@command -v chromium || command -v chromium-browser || command -v chrome || { \
		[ "$$(id -u)" = 0 ] && root= || root=sudo; \
		$$root apt-get update -qq && \
		$$root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium; }

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv

# uv is much quicker, but does not read pip's configuration, such as a company's mirror.
$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python -c constraints.txt -e '.[dev]' \
		|| $(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@
