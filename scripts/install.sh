#!/usr/bin/env bash
# Copies a finished build into DESTDIR and PREFIX: scripts/install.sh [BUILD]
# LIBDIR, UNITDIR, SYSUSERSDIR and ZSHDIR move their parts.
set -euo pipefail
umask 022

build=$(realpath "${1:-build}")
root=${DESTDIR:+$(realpath -m "$DESTDIR")}
prefix=${PREFIX:-/usr/local}
if [[ ! $prefix =~ ^/[[:alnum:]_./+-]*$ ]]; then
    echo "install: PREFIX must be an absolute path that needs no quoting, not '$prefix'" >&2
    exit 2
fi
libdir=${LIBDIR:-$prefix/lib}
unitdir=${UNITDIR:-$prefix/lib/systemd/system}
share=$prefix/share
version=$("$build/bin/tandem" --version | cut -d ' ' -f 2)
cd "$(dirname "$0")/.."

# put MODE FOLDER FILE...
put() {
    install -D -m "$1" -t "$root$2" "${@:3}"
}

# write PATH, from standard input
write() {
    mkdir -p "$(dirname "$root$1")"
    cat >"$root$1"
}

put 755 "$prefix/bin" "$build"/bin/{tandem,tandemd,tandem-worker}
# The programs look for it there, whatever LIBDIR is.
if [[ -f $build/lib/tandem/mpi.so ]]; then
    put 644 "$prefix/lib/tandem" "$build/lib/tandem/mpi.so"
fi

soname=$(readlink "$build/lib/libtandem.so")
put 644 "$libdir" "$build/lib/$soname"
ln -sf "$soname" "$root$libdir/libtandem.so"
put 644 "$prefix/include" client/library/tandem.h
write "$libdir/pkgconfig/tandem.pc" <<END
prefix=$prefix
libdir=$libdir
includedir=\${prefix}/include

Name: tandem
Description: Calls a Tandem data owner's daemon
Version: $version
Libs: -L\${libdir} -ltandem
Cflags: -I\${includedir}
END

sed "s|/usr/bin/tandemd|$prefix/bin/tandemd|" configs/systemd/tandemd@.service |
    write "$unitdir/tandemd@.service"
put 644 "$unitdir" configs/systemd/tandem-gpu.service
write "${SYSUSERSDIR:-$prefix/lib/sysusers.d}/tandem.conf" <configs/systemd/sysusers.conf

write "$share/bash-completion/completions/tandem" <configs/completion/tandem.bash
ln -sf tandem "$root$share/bash-completion/completions/tandemd"
write "${ZSHDIR:-$share/zsh/site-functions}/_tandem" <configs/completion/tandem.zsh

scripts/manual.sh "$build" "$root$share/man"
put 644 "$share/doc/tandem" README.md CONTRIBUTING.md LICENSE
put 644 "$share/doc/tandem/docs" docs/*.*

# Not under doc/, which small systems leave out.
put 644 "$share/tandem/examples" configs/*.json client/library/example/*.c
for folder in cluster grafana kubernetes nginx; do
    put 644 "$share/tandem/examples/$folder" configs/"$folder"/*
done
put 644 "$share/tandem/proto" proto/{inference,tandem}.proto
put 644 "$share/tandem/models" models/zoo/fashion.{json,onnx} models/zoo/README.md
put 644 "$share/tandem/models/fashion-pictures" models/zoo/fashion-pictures/*

if [[ -z $root ]] && ((EUID == 0)); then
    PATH=$PATH:/sbin ldconfig
fi
echo "Installed Tandem $version in $root$prefix"
