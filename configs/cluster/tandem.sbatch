#!/bin/sh
# One model owner on the first node, and a worker on each of the others:
#   sbatch tandem.sbatch /etc/tandem/vendor.json
# Data owners dial the first node. `scancel --batch --signal=TERM JOB` ends the launch once its jobs
# are done, and `--signal=HUP` reloads it.
#SBATCH --job-name=tandem
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --exclusive
#SBATCH --signal=B:TERM@120
set -u

trap 'pkill -HUP -x -P "$launch" tandemd' HUP
trap 'stopping=yes; pkill -TERM -x -P "$launch" tandemd' TERM

stopping=
while :; do
    mpirun --bind-to none -n 1 tandemd --config "$1" : -n $((SLURM_JOB_NUM_NODES - 1)) tandem-worker &
    launch=$!
    # A trap ends the wait too.
    while wait "$launch"; code=$?; kill -0 "$launch" 2>/dev/null; do :; done
    [ "$code" != 0 ] && [ -z "$stopping" ] || exit "$code"
    sleep 5
done
