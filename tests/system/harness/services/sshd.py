"""A real sshd on loopback, through which each of several names leads to a test machine."""

import contextlib
import os
import pwd
import shlex
import shutil
import socket
from pathlib import Path

from ..process import wait_until


class Sshd:
    """
    It runs on `machine`, whose `ssh` then reads the configuration that add() writes. Each name logs
    in with a key of its own, and the key decides where the command runs.
    """

    def __init__(self, machine):
        self.machine = machine
        self.folder = machine.folder / "ssh"
        self.folder.mkdir()
        self._config = self.folder / "config"
        # A name that no test added leads nowhere, and is not looked up.
        self._config.write_text(f"Include {self.folder}/*.host\nProxyCommand false\n")
        self._keys = self.folder / "authorized_keys"
        self._known = self.folder / "known_hosts"
        self._known.write_text(f"test {self._new_key('sshd')}")

        # ssh finds the user's own configuration through the user database, and not $HOME.
        ssh = self.folder / "ssh"
        ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self._config} "$@"\n')
        ssh.chmod(0o755)
        machine.env["PATH"] = f"{self.folder}:{machine.env['PATH']}"
        self.port = wait_until(self._start, "sshd to get a port")

    def _new_key(self, name):
        self.machine.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name)
        return (self.folder / f"{name}.pub").read_text()

    def _start(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # its empty chroot
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": self.folder / "sshd",
            "AuthorizedKeysFile": self._keys,
            "AuthenticationMethods": "publickey",
            "KexAlgorithms": "curve25519-sha256",  # the default costs ten times as much
            "PermitUserRC": "no",
            "PidFile": "none",
            "StrictModes": "no",
        }
        options = [f"-o{key}={value}" for key, value in settings.items()]
        sshd = self.machine.start(
            "/usr/sbin/sshd", "-De", "-f", "/dev/null", *options, env={"LD_PRELOAD": None}
        )
        return sshd.stderr.wait_for("Server listening|Address already in use")[0][0] == "S" and port

    def add(self, name, machine=None, first="", port=None):
        """With no machine its key is refused. `first` is shell code, as in a login script."""
        key = self._new_key(name)
        if machine:
            script = self.folder / f"{name}.login"
            exports = [f"export {k}={shlex.quote(v)}" for k, v in machine.env.items()]
            script.write_text("\n".join([*exports, first, 'eval "$SSH_ORIGINAL_COMMAND"\n']))
            with self._keys.open("a") as keys:
                keys.write(f'restrict,command="sh {script}" {key}')
        settings = {
            "HostName": "127.0.0.1",
            "ProxyCommand": "none",
            "Port": port or self.port,
            "User": pwd.getpwuid(os.getuid()).pw_name,
            "IdentityFile": self.folder / name,
            "IdentitiesOnly": "yes",
            "HostKeyAlias": "test",
            "UserKnownHostsFile": self._known,
        }
        lines = [f"Host {name}", *(f"  {key} {value}" for key, value in settings.items()), ""]
        (self.folder / f"{name}.host").write_text("\n".join(lines))

    @contextlib.contextmanager
    def unanswered(self, name, listening):
        """A host that refuses the connection, or takes it and says nothing."""
        with socket.socket() as held:
            held.bind(("127.0.0.1", 0))
            if listening:
                held.listen()
            self.add(name, port=held.getsockname()[1])
            yield
