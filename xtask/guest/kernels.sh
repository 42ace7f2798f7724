#!/bin/sh
# The first process of an x86-64 guest. It records specimens at each level, and prints the results for the host.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
ip link set lo up
chmod 1777 /tmp /board
cd /board || exit
echo 1 > /proc/sys/kernel/yama/ptrace_scope

# record NAME ARGUMENTS...
record() {
    name=$1
    shift
    ./guest as "$user" ./dwell record -q -F 250 -o "$name.rec" "$@" > /dev/null
    ./guest send "$name.rec"
}

# level NAME USER PARANOIA
level() {
    user=$2
    echo "$3" > /proc/sys/kernel/perf_event_paranoid
    ./guest as "$user" ./dwell doctor --json > "$1-doctor.json"
    ./guest send "$1-doctor.json"
    record "$1-accuracy" ./accuracy
    record "$1-convoy" ./convoy sleeps
    record "$1-address_space" ./address_space
    record "$1-faults" ./faults kinds faults
    record "$1-leaky" --heap ./leaky
    (sleep 4; printf n; sleep 1) | record "$1-server" ./server
}

level full 0 3
level basic 65534 3
level user 65534 2
./guest as "$user" ./accuracy > /dev/null &
sleep 0.2
record attached -p $!
./guest off
