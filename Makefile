PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SERVING ?= $(VENV)/serving
# The tests of a file share their clusters and compiled kernels. Many wait, so three processes keep two cores busy.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
# .ci/run installs programs for the tests here. The folder comes last, so that it hides no other program.
export PATH := $(PATH):$(abspath $(VENV))/tools/bin

BENCHMARKS := startup parsing capturing timing slots coordinator chaos parity storage wrong_kernels cache iree_tuning tuning busy_tuning applying models gate pairing judging report

.PHONY: run logic quick test serving lint benchmarks install bytecode

run: $(VENV)/runnable
	$(BIN)/farm run workloads/*.txt

# Plain logic, without Ray or a slot. test_stored_versions.py starts farm's commands, so it waits for `make quick`.
logic: bytecode
	$(BIN)/pytest -m "not slow" tests/core tests/stats tests/store tests/analysis \
		--ignore tests/store/test_stored_versions.py

quick: bytecode
	$(PYTEST) -m "not slow and not serving"

test: bytecode
	$(PYTEST) -m "not serving"

# The tests that need vLLM or SGLang. Only the modules that they import are worth compiling, so Python must keep those.
serving: bytecode $(SERVING)/vllm.installed $(SERVING)/sglang.installed $(SERVING)/engine-deps.installed
	env -u PYTHONDONTWRITEBYTECODE FARM_TEST_ENGINES=$(abspath $(SERVING)) $(PYTEST) -m serving tests/serving

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# CORPUS=DIR adds those that need public lists; see docs/performance.md. A missed target does not stop the rest.
benchmarks: install
	@status=0; \
	for script in $(BENCHMARKS:=.py) $(if $(CORPUS),"corpus.py $(CORPUS)" \
		"throughput.py $(CORPUS)/miopen/Resnet50_v1_FP32_BS128.txt"); do \
		echo "== $$script"; $(BIN)/python benchmarks/$$script || status=1; \
	done; exit $$status

install: $(VENV)/installed

# Under PYTHONDONTWRITEBYTECODE, each process that the tests start would compile this source again.
bytecode: install
	@$(BIN)/python -m compileall -q farm registry tests/rehearsal

$(VENV)/runnable: pyproject.toml constraints.txt
	$(PYTHON) scripts/install.py $(VENV) --editable '.[iree]'
	touch $@

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) scripts/install.py $(VENV) --editable '.[dev,iree]'
	touch $@

# Each serving engine pins another torch, so it gets a folder of its own, and none of its dependencies.
$(SERVING)/%.installed: scripts/serving/%.txt | install
	rm -rf $@ $(SERVING)/$*
	$(BIN)/pip install --quiet --no-deps --no-compile --only-binary :all: --target $(SERVING)/$* --requirement $<
	touch $@
