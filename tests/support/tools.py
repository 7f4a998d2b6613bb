"""Programs that tests need and Debian lacks. One that is not on PATH comes from conda-forge, into the user's cache."""

import os
import shutil
from pathlib import Path

from patchwatt.kernel.toolchains import install_once

PACKAGES = {
    "weed": "seaweedfs=4.18",
    "helm": "kubernetes-helm=4.2",
    "docker-compose": "docker-compose=5.5",
    "kube-apiserver": "kubernetes-server=1.34",
    "etcd": "etcd=3.4",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "patchwatt-tests"


def program(name):
    if found := shutil.which(name):
        return Path(found)
    folder = CACHE / PACKAGES[name].replace("=", "-")
    install_once(folder, (PACKAGES[name],))
    return folder / "bin" / name
