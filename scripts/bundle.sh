#!/usr/bin/env bash
# Gathers the programs, tests and benchmarks, with their libraries, in BUILD/bundle:
# scripts/bundle.sh [BUILD]. The bundle needs only a C library as new as this machine's.
set -euo pipefail

build=${1:-build}
bundle=$build/bundle
"$(dirname "$0")/setup.sh" bundle

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,tests,lib}
for program in "$build"/{bin,tests}/*; do
    [[ -f $program && -x $program ]] || continue
    copy=$bundle/${program#"$build"/}
    strip --strip-debug -o "$copy" "$program"
    # DT_RPATH, unlike DT_RUNPATH, also serves the libraries' own needs.
    # shellcheck disable=SC2016 # the loader expands it
    patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$copy"

    libraries=$(ldd "$program")
    while read -r name arrow path _; do
        case $arrow:$name in
        *:libc.so.* | *:libm.so.* | *:libmvec.so.* | *:libdl.so.* | *:librt.so.*) ;;
        *:libpthread.so.* | *:libresolv.so.* | *:*ld-linux*) ;;
        *:libcuda.so.*) ;; # it must match the other machine's driver
        '=>':*) [[ -e $bundle/lib/$name ]] || cp -L "$path" "$bundle/lib/$name" ;;
        esac
    done <<<"$libraries"
done
# It uses the other machine's Open MPI.
if [[ -d $build/lib/tandem ]]; then
    cp -r "$build/lib/tandem" "$bundle/lib"
fi
echo "Bundled $(du -sm "$bundle" | cut -f 1) MiB in $bundle"
