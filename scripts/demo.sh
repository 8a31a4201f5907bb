#!/usr/bin/env bash
# Classifies a few pictures between two daemons, as a user would by hand: scripts/demo.sh [BUILD]
set -euo pipefail

bin=$(realpath "${1:-build}")/bin
cd "$(dirname "$0")/.."
trial=$(mktemp -d)
daemons=()

finish() {
    local code=$?
    if ((${#daemons[@]})); then
        kill "${daemons[@]}" 2>/dev/null || true
        wait
    fi
    if ((code)); then
        tail -n 20 "$trial"/*.log >&2 || true
    fi
    rm -rf "$trial"
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

# Prints the first port from $1 on that no TCP socket of this machine has.
free_port() {
    local port=$1
    while grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; do
        port=$((port + 1))
    done
    echo "$port"
}

port=$(free_port $((20000 + RANDOM % 10000)))
api_port=$(free_port $((port + 1)))
api=127.0.0.1:$api_port

echo "Making keys and configurations, and starting both parties."
"$bin/tandem" init "$trial" --model models/zoo/fashion.json --port "$port" --api-port "$api_port" \
    >/dev/null
for party in model-owner data-owner; do
    "$bin/tandemd" --config "$trial/$party.json" >"$trial/$party.log" 2>&1 &
    daemons+=($!)
done
"$bin/tandem" status --api "$api" --wait 60

echo
echo "The model owner sees no picture and no result; the data owner sees no weight."
"$bin/tandem" infer --api "$api" --top 2 fashion models/zoo/fashion-pictures/*.png
