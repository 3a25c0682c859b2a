# One image for the head and the workers, with NVIDIA's build of torch. From the repository's root:
#   docker build -f configs/Dockerfile -t farm .
FROM python:3.12-slim
# Inductor and Triton call a compiler, and KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*
WORKDIR /farm
COPY pyproject.toml constraints.txt README.md ./
COPY farm farm
COPY registry registry
RUN pip install --no-cache-dir --constraint constraints.txt '.[iree]' 'ray[default]'
WORKDIR /job
COPY configs configs
COPY workloads workloads
