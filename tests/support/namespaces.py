"""Machines made of network and host-name namespaces, wired to a switch that has a namespace too.

The namespaces have no names, and no route to anything else. Each lasts as long as a process that waits on a pipe from
this one, so nothing is left behind even if this one is killed.
"""

import contextlib
import os
import shutil
import subprocess
import time

NETWORKS = 2


def obstacle():
    """Why namespaces cannot be made here, or None."""
    if os.geteuid() != 0:
        return "making network namespaces needs root"
    for program in ("ip", "nsenter", "unshare"):
        if not shutil.which(program):
            return f"{program} is not installed (packages iproute2 and util-linux)"
    trial = "ip link add name one type veth peer name two && ip link add name three type bridge"
    result = subprocess.run(
        ["unshare", "--net", "--uts", "sh", "-c", trial], capture_output=True, text=True, check=False
    )
    return f"cannot make a namespace with veth and a bridge: {result.stderr.strip()}" if result.returncode else None


class Machine:
    def __init__(self, name, stack, switch=None, number=0):
        self.switch = switch
        self.number = number
        script = 'echo "$0" > /proc/sys/kernel/hostname && echo ready && exec cat'
        words = ["unshare", "--net", "--uts", "sh", "-c", script, name]
        holder = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if holder.stdout is None or holder.stdout.readline() != b"ready\n":
            raise RuntimeError(f"cannot make the namespaces of {name}")
        self.pid = holder.pid
        self.enter = ["nsenter", "--net", "--uts", "--target", str(self.pid)]
        self.ip("link set dev lo up")

    def ip(self, *commands):
        subprocess.run([*self.enter, "ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)

    def await_links(self):
        """The kernel takes up to a second to see that a link is running."""
        for _ in range(200):
            if "DOWN" not in subprocess.check_output([*self.enter, "ip", "-brief", "link"], text=True):
                return
            time.sleep(0.05)
        raise RuntimeError("the links of a namespace do not come up")

    def plug(self, is_connected):
        """Unplugged, eth0 stays up but leads nowhere, so packets are lost and nobody is told."""
        self.switch.ip(f"link set dev port0-{self.number} {'master bridge0' if is_connected else 'nomaster'}")

    def bytes_sent(self, interface):
        with open(f"/proc/{self.pid}/net/dev", encoding="ascii") as table:
            return next(int(line.split()[9]) for line in table if line.split()[0] == f"{interface}:")


@contextlib.contextmanager
def cluster(names):
    """Gives a Machine for each name. The Nth has 10.K.0.N and fd00:K::N on ethK, and the two networks are apart."""
    with contextlib.ExitStack() as stack:
        switch = Machine("switch", stack)
        machines = {name: Machine(name, stack, switch, number) for number, name in enumerate(names, 1)}
        for net in range(NETWORKS):
            switch.ip(f"link add name bridge{net} up type bridge")
            for number, machine in enumerate(machines.values(), 1):
                port = f"port{net}-{number}"
                switch.ip(
                    f"link add name {port} type veth peer name eth{net} netns {machine.pid}",
                    f"link set dev {port} master bridge{net} up",
                )
                machine.ip(f"address add 10.{net}.0.{number}/24 dev eth{net}", f"link set dev eth{net} up")
                if has_ipv6():
                    machine.ip(f"address add fd00:{net}::{number}/64 dev eth{net} nodad")
        for machine in (switch, *machines.values()):
            machine.await_links()
        yield machines


def has_ipv6():
    return os.path.exists("/proc/net/if_inet6")
