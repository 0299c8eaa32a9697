# One image for the client, the scheduler and the workers, on CPU and GPU. Build it from the checkout's root:
#   docker build -f deploy/Dockerfile -t pnp-recon .
FROM python:3.11-slim-bookworm

# PyPI's torch brings CUDA with it. For a smaller image, name the index of PyTorch's CPU builds here.
ARG PIP_EXTRA_INDEX_URL
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source
COPY deploy/workers.sh /usr/local/bin/

# The container may run under any user id, which then has neither a home folder nor a name.
ENV HOME=/tmp USER=recon NUMBA_CACHE_DIR=/tmp/numba DASK_CONFIG=/tls/dask.yaml
USER 1000:1000
WORKDIR /data
CMD ["recon", "--help"]
