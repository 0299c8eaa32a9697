#!/usr/bin/env bash
# Usage: workers.sh ADDRESS [OPTION...]
# Starts this machine's workers: one for each GPU or, if there is none, for each core. Options go to `dask worker`.
set -euo pipefail
: "${1:?usage: workers.sh ADDRESS [OPTION...]}"

worker=(dask worker --nthreads 1 --no-dashboard --dashboard-address 127.0.0.1:0)
gpus=${CUDA_VISIBLE_DEVICES-$(nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null)} || gpus=
if [[ -z $gpus || $gpus == -1 ]]; then
    exec "${worker[@]}" --nworkers "$(python -c 'from dask.system import CPU_COUNT; print(CPU_COUNT)')" "$@"
fi

trap 'jobs -pr | xargs -r kill 2>/dev/null || true' EXIT
for gpu in ${gpus//,/ }; do
    CUDA_VISIBLE_DEVICES=$gpu "${worker[@]}" --nworkers 1 "$@" &
done
wait
