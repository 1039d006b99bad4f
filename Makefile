# `make demo`, `make check` and `make test` set up all that they need. The other targets are the everyday verbs:
#   make start ARGS="--profile torch -- python train.py"     make tc-add RATE=10     make collect

# Of two Pythons with one version, the distribution's is taken: a default pyenv build is unoptimised, and 15% slower.
SYSTEM_PYTHON = /usr/bin/python$(shell python3 -c 'import sys; print(*sys.version_info[:2], sep=".")')
PYTHON ?= $(shell $(SYSTEM_PYTHON) -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null || echo python3)
VENV := .venv
BIN := $(VENV)/bin
# The verbs act on the project in the folder where make was typed. `make -C` leaves that folder, but not $PWD.
FOLDER := $(or $(value PWD),$(CURDIR))
quoted = '$(subst ','\'',$(1))'
BPFKIT := cd $(call quoted,$(FOLDER)) && $(call quoted,$(CURDIR))/$(BIN)/bpfkit
WITH_VENV := PATH=$(call quoted,$(CURDIR))/$(BIN):"$$PATH"
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet

# Without cached bytecode, every command of a test or a benchmark would compile bpfkit anew.
unexport PYTHONDONTWRITEBYTECODE

LAB_PACKAGES := docker.io iproute2 iptables openssh-client openssh-server openssl python3 sudo tini zstd
TEST_PACKAGES := $(LAB_PACKAGES) chromium chromium-driver git iperf3 lmodern openmpi-bin poppler-utils procps texlive-latex-recommended
CLUSTER_PACKAGES := slurm-wlm munge podman uidmap slirp4netns fuse-overlayfs runc catatonit fuse2fs rootlesskit
BENCH_PACKAGES := $(LAB_PACKAGES) $(CLUSTER_PACKAGES) iperf3 pdsh rsync

VERBS := run sweep start status logs wait stop collect clean report doctor reset
CONDITIONS := gpu-info gpu-reset tc-info tc-reset mlnx-info mlnx-reset ip-info ip-reset net-check

.PHONY: help install demo demo-lab check test test-full test-gpu soak test-tools lint lint-python lint-ansible bench tc-add mlnx-add ip-add ip-rate gpu-set gpu-power $(VERBS) $(CONDITIONS)

help:
	@echo "make install   bpfkit, into $(VENV)"
	@echo "make demo      a bandwidth sweep of real training, on two emulated hosts: no root"
	@echo "make demo-lab  the same on two hosts of the lab, with sshd and Docker: as root"
	@echo "make check     the linters and the quick tests, in about a minute: no lab and no root"
	@echo "make test      the linters and all tests but those of test-full, test-gpu and soak"
	@echo "make test-full the long tests: the zoo, Slurm, Podman, Apptainer, and netem under QEMU"
	@echo "make soak      long, repeated searches for wrong figures and false alarms, on an idle machine"
	@echo "make test-gpu  real jobs on this machine's GPUs, with no root (JOB_PYTHON=... names a Python with CUDA torch)"
	@echo "make lint      the linters alone"
	@echo "make bench     speed beside other tools (ARGS=collect for one benchmark)"
	@echo "make VERB      $(VERBS), with ARGS=..."
	@echo "               $(CONDITIONS)"
	@echo "               tc-add, mlnx-add, ip-add (RATE=10), ip-rate (N=100), gpu-set (MHZ=1200), gpu-power (W=250)"

install: $(VENV)/.installed

demo: $(VENV)/.demo
	@scripts/network-tools $(VENV)
	@$(WITH_VENV) $(BIN)/python scripts/demo.py

demo-lab: $(VENV)/.demo
	@scripts/apt-install $(LAB_PACKAGES)
	@$(BIN)/python scripts/demo.py --lab

check: $(VENV)/.dev
	@$(MAKE) --no-print-directory --jobs 2 lint
	$(BIN)/python -m pytest --quiet --numprocesses 2 -m "not lab and not slow and not full and not soak" $(ARGS)

test: $(BIN)/python
	@$(MAKE) --no-print-directory --jobs 2 lint test-tools
	@scripts/network-tools $(VENV)
	$(WITH_VENV) $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --durations=20 -m "not full and not gpu and not soak" $(ARGS)

# Two workers, since many of these tests spend their time waiting for a deadline.
test-full: $(VENV)/.dev
	@scripts/apt-install $(LAB_PACKAGES) $(CLUSTER_PACKAGES) g++ python3-dev qemu-system-x86 busybox-static cpio kmod
	@scripts/apptainer-environment
	@scripts/test-kernel
	@scripts/zoo-environments
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --durations=10 -m "full and not soak" $(ARGS)

# One test at a time, because these need the cores to themselves. CI does not call it.
soak: $(VENV)/.dev
	@scripts/apt-install $(LAB_PACKAGES)
	$(BIN)/python -m pytest --durations=10 -m soak $(ARGS)

# One test at a time, because bpfkit refuses a GPU that is in use.
test-gpu: $(VENV)/.dev
	@scripts/network-tools $(VENV)
	$(WITH_VENV) JOB_PYTHON="$(JOB_PYTHON)" $(BIN)/python -m pytest -m gpu tests/gpu $(ARGS)

test-tools:
	@scripts/apt-install $(TEST_PACKAGES)
	@scripts/other-pythons

lint: lint-python lint-ansible

lint-python: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lint-ansible: $(VENV)/.dev
	$(WITH_VENV) PYTHONWARNINGS=ignore ansible-lint --offline -q playbooks roles </dev/null 2>&1

bench: $(VENV)/.dev
	@scripts/apt-install $(BENCH_PACKAGES)
	@scripts/apptainer-environment
	$(BIN)/python -m benchmarks $(ARGS)

$(VERBS): install
	@$(BPFKIT) $@ $(ARGS)

$(CONDITIONS): install
	@$(BPFKIT) $(subst -, ,$@) $(ARGS)

need = "$(or $($(1)),$(error say how much, as in `make $@ $(1)=$(2)`))"

tc-add mlnx-add ip-add: install
	@$(BPFKIT) $(subst -, ,$@) $(call need,RATE,10) $(ARGS)

ip-rate: install
	@$(BPFKIT) ip rate $(call need,N,100) $(ARGS)

gpu-set: install
	@$(BPFKIT) gpu set $(call need,MHZ,1200) $(ARGS)

gpu-power: install
	@$(BPFKIT) gpu power $(call need,W,250) $(ARGS)

$(BIN)/python:
	@scripts/make-venv $(PYTHON) $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing bpfkit and its dependencies into $(VENV)"
	@$(PIP) install --constraint requirements-demo.txt --editable .
	@touch $@

# The lab's containers cannot write bytecode. pip would compile it on one core, and much that nobody imports.
# As in pip, a file that is meant for another Python is no error.
$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: requirements-%.txt requirements-demo.txt pyproject.toml | $(BIN)/python
	@echo "Installing bpfkit and $< into $(VENV):" $$(grep -h '^[A-Za-z]' $(sort $< requirements-demo.txt))
	@$(PIP) install --no-compile --requirement $< --editable .
	@$(BIN)/python -m compileall -qq -j0 -x '/tests/|/transformers/models/' $(VENV)/lib || true
	@touch $(VENV)/.installed $@
