# One image for the head and the workers of rayjob.yaml.
# Build it in the root of a checkout of farm:
#   docker build -f configs/Dockerfile -t farm .
# Its torch is PyPI's build for CUDA 13, which needs NVIDIA's driver 580 or later on the hosts.
# Not tried: this image has never been built or run.
FROM python:3.12-slim
# Inductor and Triton call a compiler, `rev=` and `farm bisect` call git, and KubeRay's probes may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ git wget && rm -rf /var/lib/apt/lists/*
# GKE mounts the host's driver here, and leaves the search paths to the image.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV RAY_USAGE_STATS_ENABLED=0
WORKDIR /farm
COPY pyproject.toml constraints.txt README.md ./
COPY farm farm
COPY registry registry
COPY configs configs
RUN pip install --no-cache-dir --constraint constraints.txt '.[iree]' 'ray[default]'
WORKDIR /job
COPY configs configs
COPY workloads workloads
