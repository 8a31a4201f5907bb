#!/usr/bin/env bash
# Installs what is missing, and nothing else: scripts/setup.sh PURPOSE [BUILD]
# `chat`, `test` and `lint` also keep their Python packages in BUILD/venv.
set -euo pipefail

here=$(dirname "$0")
purpose=${1:-}
venv=${2:-build}/venv
purposes='build|chat|deb|bundle|fuzz|test|lint'
missing=()
PATH=$PATH:/usr/sbin:/sbin

# need PACKAGE PROBE...: the package is missing if the probe fails.
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

has_sanitizers() {
    compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*"
}

find_missing() {
    missing=()
    need make command -v make
    need build-essential sh -c "${CC:-cc} --version"
    need pkg-config command -v pkg-config
    need protobuf-c-compiler command -v protoc-c
    need libprotobuf-c-dev pkg-config --exists libprotobuf-c
    need libuv1-dev pkg-config --exists libuv
    need libssl-dev pkg-config --atleast-version 3 openssl
    need libcjson-dev pkg-config --exists libcjson
    need libnghttp2-dev pkg-config --exists libnghttp2
    need libhttp-parser-dev test -f /usr/include/http_parser.h
    need libyajl-dev pkg-config --exists yajl
    need zlib1g-dev pkg-config --exists zlib
    need libpng-dev pkg-config --exists libpng
    need libjpeg-dev pkg-config --exists libjpeg
    need libpcre2-dev pkg-config --exists libpcre2-8
    need libutf8proc-dev pkg-config --exists libutf8proc
    need libsqlite3-dev pkg-config --exists sqlite3
    if command -v nvcc >/dev/null; then
        need g++ command -v g++
    fi
    if [[ $purpose == deb || $purpose == test ]]; then
        need dpkg-dev command -v dpkg-shlibdeps
    fi
    if [[ $purpose != build && $purpose != chat && $purpose != deb ]]; then
        need libcmocka-dev pkg-config --exists cmocka
        need valgrind pkg-config --exists valgrind
    fi
    if [[ $purpose == fuzz || $purpose == test ]]; then
        need clang command -v clang
        # A pattern, since older releases have no such package: theirs come with clang.
        need '?exact-name(libclang-rt-dev)' has_sanitizers
    fi
    if [[ $purpose == test ]]; then
        need curl command -v curl
        need git command -v git
        need groff-base command -v groff
        need iproute2 command -v ip
        need libonnx-testdata test -d /usr/share/libonnx-testdata
        need openssl command -v openssl
        need procps command -v pgrep
        need zsh command -v zsh
    fi
    if [[ $purpose == test || $purpose == lint ]]; then
        need libopenmpi-dev pkg-config --exists ompi-c
        need openmpi-bin command -v mpirun
    fi
    if [[ $purpose == bundle ]]; then
        need patchelf command -v patchelf
    fi
    if [[ -f $here/requirements/$purpose.txt ]]; then
        need python3-venv python3 -c 'import ensurepip, venv'
    fi
    if [[ $purpose == lint ]]; then
        need clang-format command -v clang-format
        need clang-tidy command -v clang-tidy
    fi
}

fail() {
    echo "setup: $*" >&2
    exit 1
}

install_missing() {
    local as_root=() answer
    command -v apt-get >/dev/null ||
        fail "install your distribution's counterparts of these Debian packages: ${missing[*]}"
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null || [[ ! -t 0 ]]; then
            fail "packages are missing; run this as root: apt-get install ${missing[*]@Q}"
        fi
        read -r -p "Install ${missing[*]} with sudo? [y/N] " answer
        [[ $answer == [yY]* ]] || fail "nothing was installed"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}"
    # One unreachable source fails the update, though the others may have all that is needed.
    "${as_root[@]}" apt-get update -qq || echo "setup: going on with the package lists at hand" >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
    find_missing
    ((${#missing[@]} == 0)) || fail "still missing or too old: ${missing[*]}"
}

# The stamp records which lists the venv has, and where it was made: a venv cannot move.
install_python_packages() {
    local stamp=$venv/$purpose.stamp wanted
    wanted=$(realpath -m "$venv" && cat "$here"/requirements/*.txt)
    if [[ -f $stamp && $(<"$stamp") == "$wanted" && -x $venv/bin/python ]]; then
        return
    fi
    echo "Installing Python packages into $venv"
    "$venv/bin/python" -m pip --version >/dev/null 2>&1 || python3 -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        -r "$here/requirements/$purpose.txt"
    echo "$wanted" >"$stamp"
}

if [[ ! $purpose =~ ^($purposes)$ ]]; then
    echo "usage: $0 $purposes [BUILD]" >&2
    exit 2
fi
find_missing
if ((${#missing[@]})); then
    install_missing
fi
if [[ -f $here/requirements/$purpose.txt ]]; then
    install_python_packages
fi
if [[ $purpose == test ]]; then
    "$here/fetch_tools.sh" "${2:-build}"
fi
