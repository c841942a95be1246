#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: it mounts the host's root, runs /job in it, and leaves the status for the host.
/bin/busybox --install -s /bin
set -e
trap 'sync; poweroff -f' EXIT

for module in /modules/*.ko; do insmod "$module"; done
options=trans=virtio,version=9p2000.L,msize=512000
mkdir /out
mount -t 9p -o "$options" out /out
mount -t 9p -o "$options,ro,cache=loose" root /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
ln -s /proc/self/fd /host/dev/fd
mkdir /host/dev/shm
mount -t tmpfs shm /host/dev/shm
mount -t tmpfs run /host/run

export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run HOME=/run TUTTI_SOFTROCE_GUEST=1
status=0
chroot /host /bin/bash -c "$(cat /job)" </host/dev/null || status=$?
echo "$status" >/out/status
