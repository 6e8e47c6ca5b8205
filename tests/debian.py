"""Installs programs that the tests need from Debian's packages."""

import os
import shutil
import subprocess


def install(*packages):
    """Install the packages if this runs as root on a system with apt, and otherwise do nothing."""
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        return
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120"]
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    print(f"Installing Debian's {packages[0]}", flush=True)
    subprocess.run([*apt, "update"], env=env)
    installing = [*apt, "install", "-y", "--no-install-recommends", *packages]
    subprocess.run(installing, env=env, stdout=subprocess.DEVNULL)
