#!/usr/bin/env bash
# Training on two machines of four GPUs, which share a file system. A job that is requeued resumes.
# Usage: sbatch train.sbatch CASES MODEL CONFIG     (batch_size in CONFIG must be a multiple of 8)
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
  -m dosepred train "$1" -o "$2" --config "$3" --resume
