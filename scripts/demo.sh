#!/usr/bin/env bash
# Classifies a few pictures between two daemons, as a user would by hand, or has a chat model
# answer a question: scripts/demo.sh [BUILD [chat]]
set -euo pipefail

build=$(realpath "${1:-build}")
bin=$build/bin
chat=${2:-}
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

model=models/zoo/fashion.json
if [[ $chat ]]; then
    echo "Downloading HuggingFaceTB/SmolLM2-135M-Instruct, 270 MB, unless it is in the hub's cache."
    model=$("$build/venv/bin/python" -c '
import os, huggingface_hub
for name in "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors":
    path = huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)
print(os.path.dirname(path))')
fi

echo "Making keys and configurations, and starting both parties."
"$bin/tandem" init "$trial" --model "$model" --port "$port" --api-port "$api_port" \
    >/dev/null
for party in model-owner data-owner; do
    "$bin/tandemd" --config "$trial/$party.json" >"$trial/$party.log" 2>&1 &
    daemons+=($!)
done
"$bin/tandem" status --api "$api" --wait 120

echo
if [[ $chat ]]; then
    question=${QUESTION:-What is the capital of France?}
    echo "The model owner sees neither question nor answer. Without a GPU this takes a few minutes."
    echo "> $question"
    "$bin/tandem" generate --api "$api" --chat --max-tokens 40 -- SmolLM2-135M-Instruct \
        "$question" </dev/null
    exit
fi
echo "The model owner sees no picture and no result; the data owner sees no weight."
"$bin/tandem" infer --api "$api" --top 2 fashion models/zoo/fashion-pictures/*.png
