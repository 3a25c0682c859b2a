#!/bin/bash
# A Slurm job that runs a farm command on all its nodes.
# The command continues after preemption or the time limit. Activate farm's environment, and submit it:
#   sbatch farm.sbatch run lists/*.txt
# Edit the options below, or replace them before the script's name, as in: sbatch --nodes=4 --gpus-per-node=8 ...
# On a cluster without GPUs, give --gpus-per-node=0.
#SBATCH --job-name=farm
#SBATCH --nodes=2
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=4:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@90

most_restarts=20
out_of_time=false

# bash runs a trap only between commands, so farm runs in the background.
farm "$@" --address slurm &
farm=$!
# Slurm may signal only this script. On SIGTERM, farm saves what it has done and ends its Ray.
trap 'kill -TERM $farm' TERM
trap 'out_of_time=true; kill -TERM $farm' USR1
while kill -0 $farm 2>/dev/null; do wait $farm; done
wait $farm
status=$?

# Slurm requeues a job that it preempts, but not one that runs out of time.
if $out_of_time && ((status > 128 && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
