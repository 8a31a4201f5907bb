#!/bin/sh
# Boots a throwaway host, as process 1 of fresh namespaces: host.sh EMPTY_FOLDER HOME NAME
# Its root is this machine's under an overlay in memory, so nothing that it installs is kept. Its
# systemd starts the journal and nothing else.
set -eu
[ $$ = 1 ]

mount -t tmpfs none "$1"
cd "$1"
mkdir upper work root
mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
cd root

mount -t proc none proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro none sys
mount -t cgroup2 none sys/fs/cgroup
# The last two spare apt and man-db their slow indexing.
for folder in dev run tmp etc/tandem etc/systemd/system lib/systemd/system/*.wants \
    lib/systemd/system-generators var/lib/apt/lists var/lib/man-db; do
    mkdir -p "$folder"
    mount -t tmpfs -o mode=755 none "$folder"
done
chmod 1777 tmp
for device in null zero full random urandom tty; do
    touch dev/$device
    mount --bind /dev/$device dev/$device
done
mount --bind "$2" root
mkdir etc/systemd/system/sysinit.target.wants
ln -s /lib/systemd/system/systemd-journald.service etc/systemd/system/sysinit.target.wants
echo "$3" >etc/hostname

pivot_root . mnt
umount -l /mnt
mount --make-rshared /
exec env -i container=test setpriv \
    --bounding-set -audit_control,-audit_read,-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog \
    /lib/systemd/systemd --unit=multi-user.target
