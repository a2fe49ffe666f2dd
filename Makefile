# Every target makes the virtual environment that it needs. Python and Java must be installed: see the README.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
PYTHON311 ?= python3.11
PYTHON312 ?= python3.12
VENV ?= .venv
BIN := $(VENV)/bin
TESTS := pytest -q -n 2 --dist loadfile

.PHONY: demo test test-slow test-deployment test-versions test-databricks lint docs archive java clean

demo: java $(VENV)/.demo
	$(BIN)/cqr-spark demo

test: java $(VENV)/.dev
	$(BIN)/$(TESTS) -m "not deployment and not slow"

# The examples of the docs, and whole jobs on larger tables.
test-slow: java $(VENV)/.dev
	$(BIN)/$(TESTS) -m slow

# A standalone cluster, Spark Connect, killed processes, HDFS, Delta, and installs from the wheel and from git.
test-deployment: java $(VENV)/.dev archive
	$(BIN)/$(TESTS) -m deployment

# The oldest versions that are supported, then the newest that there are, and a model passed each way.
test-versions: java .venv-oldest/.ready .venv-newest/.ready test-databricks
	.venv-oldest/bin/$(TESTS) -m "not deployment"
	.venv-newest/bin/$(TESTS) -m "not deployment"
	.venv-newest/bin/python -m tests.deployment.exchange_models .venv-oldest/bin/python .venv-newest/bin/python

# Every job through Databricks' own clients. That of 16.4 needs Python 3.12, and compiles pandas.
test-databricks: java $(VENV)/.dev build/spark-4.0 .venv-databricks-15.4/.ready .venv-databricks-16.4/.ready
	$(BIN)/python -m tests.deployment.databricks_clients build/spark-4.0/pyspark .venv-databricks-*/bin/python

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python -m cqr_spark.cli.reference > docs/settings.md
	$(BIN)/python -m cqr_spark.cli.api_reference > docs/api.md

# The package and its libraries, at this environment's versions, for `spark-submit --archives`.
archive: $(VENV)/.demo
	rm -rf build/environment && mkdir -p build dist
	$(BIN)/pip list --format=freeze --exclude-editable > build/versions.txt
	$(BIN)/pip install -q --no-compile --target build/environment -c build/versions.txt ".[singlecell,skops]"
	tar -C build/environment -cf - . | gzip -1 > dist/environment.tar.gz

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || \
		{ echo "Spark needs Java 17 or later, which was not found. Install it, or point JAVA_HOME at it."; exit 1; }

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[spark]" && touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]" && touch $(VENV)/.demo $@

.venv-oldest/.ready: pyproject.toml tests/oldest.txt
	$(PYTHON311) -m venv .venv-oldest && .venv-oldest/bin/pip install -q -c tests/oldest.txt -e ".[test]" && touch $@

build/spark-4.0: | $(BIN)/python
	$(BIN)/pip install -q --no-deps --target $@ "pyspark==4.0.*"

.venv-databricks-%/.ready: pyproject.toml tests/databricks-%.txt
	$(if $(filter 15.4,$*),$(PYTHON311),$(PYTHON312)) -m venv $(@D)
	PIP_CONSTRAINT=$(CURDIR)/tests/databricks-$*.txt $(@D)/bin/pip install -q -r tests/databricks-$*.txt -e ".[singlecell,skops]"
	touch $@

# pandas 3 too, which the `spark` extra keeps out only because pyspark warns about it.
.venv-newest/.ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv-newest && .venv-newest/bin/pip install -q -e ".[test]" mapie
	.venv-newest/bin/pip install -q --upgrade --no-warn-conflicts pandas && touch $@

clean:
	rm -rf .venv* build dist demo_output
