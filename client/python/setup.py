"""Builds the C library with the repository's Makefile, and bundles it in the package."""

import re
import subprocess
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent.parent.parent
LIBRARY = "build/lib/libcoordclient.so"
WORK = ROOT / "build/setuptools"


class BuildWithLibrary(build_py):  # type: ignore[misc]
    def run(self) -> None:
        if subprocess.run(["make", "-C", ROOT, "VARIANT=", LIBRARY]).returncode:
            raise SystemExit("cannot build libcoordclient: `make deps` in the repository installs what it needs")
        super().run()
        package = Path("." if self.editable_mode else self.build_lib) / "coordclient"
        self.copy_file(str(ROOT / LIBRARY), str(package / "libcoordclient.so"))


if not (ROOT / "client/include/coordclient.h").exists():
    raise SystemExit("coordclient builds only inside its repository: install it from there, or from a wheel")
WORK.mkdir(parents=True, exist_ok=True)
setup(
    version=re.findall(r"^VERSION := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[0],
    cmdclass={"build_py": BuildWithLibrary},
    options={
        "build": {"build_base": str(WORK), "force": True},
        "bdist_wheel": {"plat_name": sysconfig.get_platform()},  # for any Python 3, but not for any processor
    },
)
