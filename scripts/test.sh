#!/usr/bin/env bash
# Runs the suites that `make test` has built: scripts/test.sh [BUILD [PATTERN...]]
# Patterns pick among test_NAME and pytest, each also with .sanitized and .threads, and fuzz_NAME.
# PYTEST_ADDOPTS picks within pytest. A suite's output goes to BUILD/test-logs, and is shown if it
# fails. With TANDEM_STRICT_SKIPS set, a skip fails unless tests/allowed_skips.txt lists it.
set -euo pipefail
shopt -s nullglob

build=$(realpath "${1:-build}")
patterns=("${@:2}")
cd "$(dirname "$0")/.."
logs=$build/test-logs
at_once=$(($(nproc) > 4 ? 4 : 2))
limit_s=$((1200 + ${FUZZ_SECONDS:-0} + ${TANDEM_SOAK:+7200} + 0))

export PATH=$build/venv/bin:$build/tools/bin:$PATH:/usr/sbin:/sbin
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
export ASAN_OPTIONS=detect_leaks=1:allow_addr2line=1:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
export TSAN_OPTIONS=allow_addr2line=1:${TSAN_OPTIONS:-}

# Before LLVM 18 the sanitizers crash where addresses have 32 random bits.
launch=(timeout --foreground "$limit_s")
if setarch -R true 2>/dev/null; then
    launch+=(setarch -R)
fi

# These three run a suite into the log $1, set its counts, and return its exit code.
run_cmocka() {
    local code=0
    CMOCKA_MESSAGE_OUTPUT=SUBUNIT "${launch[@]}" "$2" >"$1" 2>&1 || code=$?
    passed=$(grep -c '^success: ' "$1")
    failed=$(grep -cE '^(failure|error): ' "$1")
    skipped=$(grep -c '^skip: ' "$1")
    return "$code"
}

run_pytest() {
    local code=0
    TANDEM_BUILD=$2 "${launch[@]}" python -m pytest -q -n "$at_once" --dist loadfile \
        --durations=20 "${@:3}" >"$1" 2>&1 || code=$?
    passed=$(in_summary "$1" passed)
    failed=$(($(in_summary "$1" failed) + $(in_summary "$1" error)))
    skipped=$(in_summary "$1" skipped)
    return "$code"
}

# A long run builds on its corpus. A short one starts from the seeds, with fixed randomness.
run_fuzzer() {
    local code=0 kept=$build/fuzz/$2 corpus=$logs/$2.corpus options=(-seed=1)
    if [[ -n ${FUZZ_SECONDS:-} ]]; then
        corpus=$kept/corpus options=()
    fi
    if [[ -f tests/fuzz/$2.dict ]]; then
        options+=("-dict=tests/fuzz/$2.dict")
    fi
    mkdir -p "$kept" "$corpus"
    "${launch[@]}" "$build/sanitized/tests/fuzz_$2" "${options[@]}" -timeout=60 \
        -max_total_time="${FUZZ_SECONDS:-3}" -print_final_stats=1 -artifact_prefix="$kept/" \
        "$corpus" "tests/fuzz/seeds/$2" >"$1" 2>&1 || code=$?
    passed=$((code == 0)) failed=0 skipped=0
    remark=$(sed -n 's/^stat::number_of_executed_units: *\(.*\)/  \1 inputs/p' "$1")
    return "$code"
}

in_summary() {
    [[ $(tail -n 1 "$1") =~ ([0-9]+)\ $2 ]] && echo "${BASH_REMATCH[1]}" || echo 0
}

unlisted_skips() {
    grep -E '^(skip: |SKIPPED )' "$1" |
        grep -vEf <(grep -vE '^(#|$)' tests/allowed_skips.txt) | sed 's/^/Not allowed to skip: /'
}

# A crash, a leak or a suite that ran nothing counts as one failure.
run_suite() {
    local name=$1 log=$logs/$1.log passed failed skipped unlisted remark="" code=0 start=$SECONDS
    "$2" "$log" "${@:3}" </dev/null || code=$?
    if ((failed == 0 && (code != 0 || passed + skipped == 0))); then
        failed=1
        echo "The suite ended with exit code $code." >>"$log"
    fi
    if [[ -n ${TANDEM_STRICT_SKIPS:-} ]] && unlisted=$(unlisted_skips "$log"); then
        failed=$((failed + $(wc -l <<<"$unlisted")))
        echo "$unlisted" >>"$log"
    fi
    echo "$passed $failed $skipped" >"$logs/$name.counts"
    printf '%-4s %-36s %4d passed %3d failed %3d skipped %4d s%s\n' \
        "$( ((failed)) && echo FAIL || echo ok)" "$name" "$passed" "$failed" "$skipped" \
        $((SECONDS - start)) "$remark"
}

is_picked() {
    local pattern
    for pattern in "${patterns[@]:-*}"; do
        # shellcheck disable=SC2053 # it is a pattern
        [[ $1 == $pattern ]] && return
    done
    return 1
}

suites=()
start_suite() {
    is_picked "$1" || return 0
    while (($(jobs -pr | wc -l) >= at_once)); do
        wait -n || true
    done
    suites+=("$1")
    run_suite "$@" &
}

rm -rf "$logs"
mkdir -p "$logs"
# A Python test runs once, under ASan and UBSan unless it is marked `native`. The longest suites go
# first, so that no core is left with one at the end.
start_suite pytest.sanitized run_pytest "$build/sanitized" -m "not native"
start_suite pytest run_pytest "$build" -m "$([[ -n ${TANDEM_SOAK:-} ]] || echo native)"
start_suite pytest.threads run_pytest "$build/threads" -m threads
for variant in sanitized threads ""; do
    for source in tests/*/test_*.c; do
        name=$(basename "$source" .c)
        if [[ $variant != threads || -x $build/threads/tests/$name ]]; then
            start_suite "$name${variant:+.$variant}" run_cmocka "$build/$variant/tests/$name"
        fi
    done
done
for source in tests/fuzz/fuzz_*.c; do
    name=$(basename "$source" .c)
    start_suite "$name" run_fuzzer "${name#fuzz_}"
done
wait
if ((${#suites[@]} == 0)); then
    echo "No suite matches: ${patterns[*]}" >&2
    exit 2
fi

total_passed=0 total_failed=0 total_skipped=0
for name in "${suites[@]}"; do
    read -r passed failed skipped <"$logs/$name.counts"
    if ((failed)); then
        echo "==== $logs/$name.log"
        tail -n 200 "$logs/$name.log"
    elif ((skipped)) && [[ $name != *.* ]]; then
        grep -E '^(skip: |SKIPPED )' "$logs/$name.log" | sed "s/^/$name: /"
    fi
    total_passed=$((total_passed + passed))
    total_failed=$((total_failed + failed))
    total_skipped=$((total_skipped + skipped))
done
echo "$total_passed passed, $total_failed failed, $total_skipped skipped"
((total_failed == 0))
