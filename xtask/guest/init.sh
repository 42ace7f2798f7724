#!/bin/sh
# The first process of the aarch64 guest. It records specimens, and prints each result for the host.
export PATH=/bin:/sbin:/usr/bin:/usr/sbin LD_LIBRARY_PATH=/board/lib
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
chmod 1777 /tmp /board
cd /board || exit

# record NAME USER ARGUMENTS...
record() {
    name=$1 user=$2
    shift 2
    ./guest as "$user" ./dwell record -q -F 250 -o "$name.rec" "$@" > "$name.txt"
    ./guest send "$name.rec" "$name.txt"
}

record full 0 --clock ./accuracy
record cycles 0 ./accuracy
record heap 0 --clock --heap ./heap exact
record phases 0 --clock ./phases build
record convoy 0 --clock ./convoy sleeps
(sleep 2; ./accuracy > /dev/null) &
record machine 0 --clock --all --duration 12s
wait

echo 2 > /proc/sys/kernel/perf_event_paranoid
record user 65534 --clock --no-symbols ./accuracy
echo 3 > /proc/sys/kernel/perf_event_paranoid
record basic 65534 ./accuracy
./guest as 65534 ./dwell record --all 2> refusal.txt
./guest send refusal.txt
./guest off
