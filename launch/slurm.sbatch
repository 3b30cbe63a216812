#!/bin/bash
#SBATCH --job-name=crisp-sweep
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --output=slurm-%j.log
#SBATCH --open-mode=append
@@{directives}

@@{setup}

python=@@{python}
sweep=@@{folder}
export CRISP_WEIGHTS=@@{weights}

# The token lives only in this job's environment.
RAY_AUTH_TOKEN=$("$python" -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN

# Slurm sends USR1 two minutes before the time limit, and TERM when it cancels or preempts.
driver="" signalled=""
stop() {
    signalled=$1
    [[ -n $driver ]] && kill -TERM "$driver"
}
trap 'stop USR1' USR1
trap 'stop TERM' TERM

# One Ray node on each machine. The first is the head, and leaves its address for the others.
address="$sweep/.ray-address-$SLURM_JOB_ID"
rm -f "$address"
srun --no-kill --wait=0 --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    "$python" -m sweeper.execution.node "$address" &
nodes=$!
for _ in {1..300}; do
    [[ -s $address || -n $signalled ]] || ! kill -0 "$nodes" 2>/dev/null && break
    sleep 1
done

status=1
if [[ -s $address && -z $signalled ]]; then
    "$python" -m sweeper @@{arguments} --address "$(<"$address")" &
    driver=$!
    # A signal ends `wait` early, while the driver is still saving.
    while kill -0 "$driver" 2>/dev/null; do
        wait "$driver"
    done
    wait "$driver"
    status=$?
elif [[ -z $signalled ]]; then
    echo "crisp-sweep: the Ray head did not start; its reason is above." >&2
fi

# The nodes leave when the address goes.
rm -f "$address"
[[ -n $driver ]] || kill "$nodes" 2>/dev/null
wait "$nodes"
if [[ $signalled == USR1 && $status != 0 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
