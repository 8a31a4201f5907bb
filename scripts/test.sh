#!/usr/bin/env bash
# Runs every test against BUILD and against BUILD/sanitized: scripts/test.sh [BUILD]
# Each suite's output goes to a file in BUILD/test-logs, and is shown if the suite fails.
set -euo pipefail

build=$(realpath "${1:-build}")
cd "$(dirname "$0")/.."
logs=$build/test-logs
at_once=2
limit_s=1200

export ASAN_OPTIONS=detect_leaks=1:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}

# These two run a suite into the log $1, set its counts, and return its exit code.
run_cmocka() {
    local code=0
    CMOCKA_MESSAGE_OUTPUT=SUBUNIT timeout --foreground "$limit_s" "$2" >"$1" 2>&1 || code=$?
    passed=$(grep -c '^success: ' "$1")
    failed=$(grep -cE '^(failure|error): ' "$1")
    skipped=$(grep -c '^skip: ' "$1")
    return "$code"
}

run_pytest() {
    local code=0
    TANDEM_BUILD=$2 timeout --foreground "$limit_s" "$build/venv/bin/python" -m pytest -q \
        --durations=10 "${@:3}" >"$1" 2>&1 || code=$?
    passed=$(in_summary "$1" passed)
    failed=$(($(in_summary "$1" failed) + $(in_summary "$1" error)))
    skipped=$(in_summary "$1" skipped)
    return "$code"
}

in_summary() {
    [[ $(tail -n 1 "$1") =~ ([0-9]+)\ $2 ]] && echo "${BASH_REMATCH[1]}" || echo 0
}

# A crash, a leak or a suite that ran nothing counts as one failure.
run_suite() {
    local name=$1 log=$logs/$1.log passed failed skipped code=0 start=$SECONDS
    "$2" "$log" "${@:3}" </dev/null || code=$?
    if ((failed == 0 && (code != 0 || passed + skipped == 0))); then
        failed=1
        echo "The suite ended with exit code $code." >>"$log"
    fi
    echo "$passed $failed $skipped" >"$logs/$name.counts"
    printf '%-4s %-36s %4d passed %3d failed %3d skipped %4d s\n' \
        "$( ((failed)) && echo FAIL || echo ok)" "$name" "$passed" "$failed" "$skipped" \
        $((SECONDS - start))
}

suites=()
start_suite() {
    while (($(jobs -pr | wc -l) >= at_once)); do
        wait -n || true
    done
    suites+=("$1")
    run_suite "$@" &
}

rm -rf "$logs"
mkdir -p "$logs"
for source in tests/test_*.c; do
    name=$(basename "$source" .c)
    start_suite "$name" run_cmocka "$build/tests/$name"
    start_suite "$name.sanitized" run_cmocka "$build/sanitized/tests/$name"
done
start_suite pytest run_pytest "$build"
start_suite pytest.sanitized run_pytest "$build/sanitized" -m "not native"
wait

total_passed=0 total_failed=0 total_skipped=0
for name in "${suites[@]}"; do
    read -r passed failed skipped <"$logs/$name.counts"
    if ((failed)); then
        echo "==== $logs/$name.log"
        tail -n 200 "$logs/$name.log"
    elif ((skipped)) && [[ $name != *.sanitized ]]; then
        grep -E '^(skip: |SKIPPED )' "$logs/$name.log" | sed "s/^/$name: /"
    fi
    total_passed=$((total_passed + passed))
    total_failed=$((total_failed + failed))
    total_skipped=$((total_skipped + skipped))
done
echo "$total_passed passed, $total_failed failed, $total_skipped skipped"
((total_failed == 0))
