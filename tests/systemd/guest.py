"""A Debian gateway under qemu's software emulation, with USB serial adapters that can be plugged in and out."""

import base64
import json
import shlex
import socket
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

from firmware_bridge.virtual.embedded_broker import free_port

PATIENCE_S = 1200  # emulation on a busy computer
UPSTREAM = "10.0.2.100"  # the one address that the guest can reach; its port 8883 leads to a port on loopback


class Done(NamedTuple):
    status: int
    text: str


def eventually(condition):
    """The first true value of `condition()`. Asking costs the guest time, so it is asked seldom."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(3)
    return value


class Guest:
    """`image` is what make-guest made. The guest sees `folder/shared` as /mnt."""

    def __init__(self, image, folder, upstream_port):
        self.folder, self.shared, self.nodes_port = folder, folder / "shared", free_port()
        self.adapter = folder / "adapter"  # a socket: the far end of the base station's cable
        self.shared.mkdir()
        subprocess.run(["cp", "--sparse=always", image / "disk", folder], check=True)
        network = (
            f"user,restrict=on,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:{self.nodes_port}-:1883,"
            f"guestfwd=tcp:{UPSTREAM}:8883-cmd:socat - TCP:127.0.0.1:{upstream_port}"
        )
        self._command = [
            *shlex.split("qemu-system-x86_64 -nodefaults -display none -accel tcg -cpu Nehalem -smp 1 -m 1024"),
            *("-kernel", image / "kernel", "-initrd", image / "initrd"),
            *("-append", "root=/dev/vda rw console=ttyS0 mitigations=off systemd.default_timeout_start_sec=900"),
            *("-drive", f"file={folder}/disk,format=raw,if=virtio,cache=unsafe", "-nic", network),
            *("-virtfs", f"local,path={self.shared},mount_tag=host,security_model=none,readonly=on"),
            *("-rtc", "base=2001-01-01T00:00:00", "-serial", f"file:{folder}/console"),
            *("-qmp", f"unix:{folder}/qmp,server=on,wait=off", "-device", "qemu-xhci", "-device", "virtio-serial"),
            *("-chardev", f"socket,id=agent,path={folder}/agent,server=on,wait=off"),
            *("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
            *("-chardev", f"socket,id=base,path={self.adapter},server=on,wait=off", "-chardev", "null,id=modem"),
        ]

    def power_on(self):
        self._process = subprocess.Popen(self._command)
        self._await_boot(None)

    def cut_power(self):
        """Loses what the guest had not yet written to its disk."""
        self._process.kill()
        self._process.wait()

    def reboot(self):
        boot = self._boot_id()
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
        self._await_boot(boot)

    def plug(self, name):
        """An FTDI adapter, `base` or `modem`, whose serial number is its name."""
        device = {"driver": "usb-serial", "id": name, "chardev": name, "serial": name, "always-plugged": True}
        self._call("qmp", "device_add", device)

    def unplug(self, name):
        self._call("qmp", "device_del", {"id": name})

    def attempt(self, script):
        """Runs shell commands as root, up to the first that fails."""
        arguments = {"path": "/bin/bash", "arg": ["-ec", f"exec 2>&1; cd; {script}"], "capture-output": True}
        arguments["env"] = [
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
            "HOME=/root",
            "LANG=C.UTF-8",
            "DEBIAN_FRONTEND=noninteractive",
        ]
        process = self._call("agent", "guest-exec", arguments)
        began_s = time.monotonic()
        while not (state := self._call("agent", "guest-exec-status", process))["exited"]:
            waited_s = time.monotonic() - began_s
            assert waited_s < PATIENCE_S, f"{script} does not end"
            time.sleep(min(0.5 + waited_s / 5, 5))
        return Done(state.get("exitcode", -1), base64.b64decode(state.get("out-data", "")).decode().strip())

    def run(self, script):
        done = self.attempt(script)
        assert done.status == 0, f"{script}\n{done.text}"
        return done.text

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} > {path}")

    def show(self, unit, key):
        return self.run(f"systemctl show --value --property={key} {unit}")

    def _boot_id(self):
        with suppress(OSError, ValueError):
            self._call("agent", "guest-ping", {}, timeout_s=10)
            return self.run("cat /proc/sys/kernel/random/boot_id")

    def _await_boot(self, earlier):
        def has_booted():
            assert self._process.poll() is None, "qemu has ended"
            return self._boot_id() not in (None, earlier)

        eventually(has_booted)

    def _call(self, channel, command, arguments, timeout_s=120):
        """Both channels speak qemu's JSON protocol. The id tells the answer from those to abandoned questions."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout_s)
            connection.connect(str(self.folder / channel))
            question = {"execute": command, "arguments": arguments, "id": time.monotonic_ns() % 2**53}
            greeting = [{"execute": "qmp_capabilities"}] if channel == "qmp" else []
            connection.sendall("".join(f"{json.dumps(one)}\n" for one in (*greeting, question)).encode())
            with connection.makefile() as lines:
                while (answer := json.loads(lines.readline())).get("id") != question["id"]:
                    pass
        assert "error" not in answer, answer
        return answer["return"]
