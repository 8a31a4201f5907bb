#!/usr/bin/env bash
# Packs a finished build as BUILD/tandem_VERSION_ARCH.deb: scripts/deb.sh [BUILD [FOLDER]]
# The package goes to FOLDER instead, if that is given.
set -euo pipefail
umask 022

build=$(realpath "${1:-build}")
out=$(realpath "${2:-$build}")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/tandem

export PREFIX=${PREFIX:-/usr} UNITDIR=/usr/lib/systemd/system SYSUSERSDIR=/usr/lib/sysusers.d
export LIBDIR=$PREFIX/lib ZSHDIR=/usr/share/zsh/vendor-completions
if [[ $PREFIX == /usr ]]; then
    LIBDIR+=/$(dpkg-architecture -q DEB_HOST_MULTIARCH)
fi
DESTDIR=$tree scripts/install.sh "$build" >/dev/null
install -d "$tree/etc/tandem"
install -D -m 755 -t "$tree/DEBIAN" configs/debian/{postinst,prerm,postrm}
install -m 644 configs/debian/triggers "$tree/DEBIAN"
mv "$tree$PREFIX"/share/doc/tandem/{LICENSE,copyright}
gzip -9n "$tree$PREFIX"/share/man/man*/*

binaries=("$tree$PREFIX"/bin/* "$tree$LIBDIR"/libtandem.so.*)
strip --strip-unneeded "${binaries[@]}"
touch "$work/debian/control" # dpkg-shlibdeps insists on one
depends=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "${binaries[@]}")
version=$("$build/bin/tandem" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
{
    echo "Version: $version"
    echo "Architecture: $architecture"
    echo "Installed-Size: $(du -sk --apparent-size "$tree" | cut -f 1)"
    echo "Depends: passwd, ${depends#*=}"
    cat configs/debian/control
} >"$tree/DEBIAN/control"
echo "libtandem ${binaries[-1]##*.} tandem (>= $version)" >"$tree/DEBIAN/shlibs"

(cd "$tree" && find . -path ./DEBIAN -prune -o -type f -printf '%P\0' | sort -z | xargs -0 md5sum) \
    >"$tree/DEBIAN/md5sums"

package=$out/tandem_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zxz -z1 --build "$tree" "$package" >/dev/null
echo "Built $package"
