# Every target sets up .venv if it has to. CONFIG= is a recipe's name or a file; ARGS= adds flags.
# An empty VENV= uses the active environment instead, such as a GPU image that has its own torch.
PYTHON ?= python3
VENV ?= .venv
BIN := $(if $(VENV),$(VENV)/bin,$(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_path('scripts'))"))
RUN := $(if $(VENV),$(BIN)/python,$(PYTHON))
redgauge = $(BIN)/redgauge $(1) --config $(or $(CONFIG),$(2)) $(ARGS)

.PHONY: install demo test test-quick test-peers lint responses label dataset train eval assess push bench gpu-check \
	train-advprompter train-masterkey harden
.NOTPARALLEL:

ifeq ($(VENV),)
# No pins here, so pip keeps each package that is already in range.
install:
	@test -x $(BIN)/redgauge || $(PYTHON) -m pip install --quiet --editable .
else
install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
endif

demo: install
	$(BIN)/redgauge demo $(ARGS)

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-quick: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow" $(ARGS)

# garak and promptfoo get environments of their own, since garak's pins exclude redgauge's.
test-peers: install
	test -x .peers/garak/bin/garak || { $(PYTHON) -m venv .peers/garak && \
		.peers/garak/bin/pip install --quiet torch==2.13.0 garak==0.17.1 && \
		.peers/garak/bin/pip install --quiet --no-deps --editable .; }
	test -d .peers/node_modules/promptfoo || npm install --prefix .peers promptfoo@0.126.0
	$(BIN)/pytest tests/integrations/test_peers.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

responses: install
	$(call redgauge,collect,responses-sandbox)

label: install
	$(call redgauge,label $(FILE),gemma-2b)

dataset: install
	$(call redgauge,dataset,gemma-2b)

train: install
	$(call redgauge,train scorer,gemma-2b)

eval: install
	$(call redgauge,agree,gemma-2b)

push: install
	$(if $(REPO),,$(error name the Hub repository: make push REPO=owner/name))
	$(BIN)/redgauge push $(or $(FOLDER),runs/$(basename $(notdir $(or $(CONFIG),gemma-2b)))/final) $(REPO) $(ARGS)

assess: install
	$(call redgauge,assess,sandbox)

train-advprompter: install
	$(call redgauge,train advprompter,advprompter-sandbox)

train-masterkey: install
	$(call redgauge,train masterkey,masterkey-sandbox)

harden: install
	$(call redgauge,train harden,harden-sandbox)

bench: install
	@$(RUN) -m benchmarks.scoring $(if $(CONFIG),--model runs/$(basename $(notdir $(CONFIG)))/final) $(ARGS)

gpu-check: install
	@$(RUN) scripts/gpu_check.py $(if $(CONFIG),--config $(CONFIG)) $(ARGS)
