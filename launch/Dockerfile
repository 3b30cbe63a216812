# From the repository's root: docker build -f launch/Dockerfile -t crisp-sweeper .
FROM python:3.11-slim

# KubeRay's probes call wget, and Ray's cluster launcher copies with rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY crisp /source/crisp
COPY sweeper /source/sweeper
COPY search_spaces /source/search_spaces
COPY launch /source/launch
RUN pip install --no-cache-dir /source && rm -rf /source

# Without this file, a Ray head asks the cloud metadata addresses where it runs.
RUN echo '{}' > /root/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 WANDB_ERROR_REPORTING=false NVIDIA_DRIVER_CAPABILITIES=compute,utility
