# PyTorch, with what a job needs across hosts:
#   bpfkit image build torch --build-arg PIP="transformers accelerate"
ARG BASE=pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
FROM ${BASE}

# OpenSSH for `launch: mpi`, the libraries without which NCCL quietly leaves RDMA unused, and compilers for torch.compile.
ARG APT="openssh-client openssh-server libibverbs1 ibverbs-providers librdmacm1 iproute2 gcc g++"
RUN if [ -z "$APT" ]; then :; \
    elif command -v apt-get >/dev/null; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $APT \
        && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*; \
    else echo "warning: BASE has no apt-get, so these were left out: $APT"; fi

ARG PIP=""
RUN set -f; [ -z "$PIP" ] || python3 -m pip install --no-cache-dir $PIP

# Found, not imported: a build has no GPU.
RUN python3 -c 'import importlib.util as u; u.find_spec("torch") or print("warning: BASE has no torch; add it to PIP")'

CMD ["sh"]
