#!/usr/bin/env bash
# Extraction and plates as a Slurm array. Each task takes every 20th patient folder.
# Usage: sbatch extract.sbatch EXPORTS CASES
#SBATCH --array=0-19
#SBATCH --cpus-per-task=8
#SBATCH --mem=24G
#SBATCH --time=02:00:00
set -uo pipefail

mapfile -t patients < <(printf '%s\n' "$1"/*/ | awk "(NR - 1) % $SLURM_ARRAY_TASK_COUNT == $SLURM_ARRAY_TASK_ID")
[ ${#patients[@]} -gt 0 ] || exit 0
dosepred extract "${patients[@]}" -o "$2" --workers "$SLURM_CPUS_PER_TASK" |
  xargs -r -d '\n' dosepred plates --workers "$SLURM_CPUS_PER_TASK"
