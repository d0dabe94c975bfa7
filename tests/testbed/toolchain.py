"""The programs that the test bed needs, fetched into the checkout's .cache folder and nowhere else."""

import asyncio
import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
CACHE = (REPO / ".cache").resolve()  # a second worktree may link to it
KUBERNETES = {"1.34": "1.34.3", "1.31": "1.31.4"}
DEFAULT_VERSION = "1.34"
SYSTEM_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"


class MissingToolError(Exception):
    pass


def once(name: str, fill: Callable[[Path], object]) -> Path:
    """A cache folder that `fill` fills once, however many processes ask."""
    folder, done = CACHE / name, CACHE / f"{name}.done"
    CACHE.mkdir(exist_ok=True)
    if not done.exists():
        with (CACHE / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                print(f"Preparing .cache/{name} ...", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
    return folder


def conda(name: str, *specs: str) -> Path:
    """The bin folder of conda-forge packages."""
    # In a process of its own, since rattler's threads can crash an interpreter that is shutting down.
    command = [sys.executable, "-m", "tests.testbed.toolchain"]
    return once(name, lambda folder: _run([*command, str(folder), *specs], f"install {specs}")) / "bin"


async def _install(prefix: str, specs: Sequence[str]) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=CACHE / "conda-index")
    records = await rattler.solve(
        ["conda-forge"], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, cache_dir=CACHE / "conda-packages", show_progress=False)


def kubernetes(version: str = DEFAULT_VERSION) -> Path:
    pinned = KUBERNETES[version]
    parts = (f"kubernetes-{part}={pinned}" for part in ("server", "node", "client"))
    return conda(f"kubernetes-{pinned}", *parts, "etcd=3.4.16", "jq", "openssl")


def helm() -> Path:
    return conda("helm", "kubernetes-helm=4.2.0") / "helm"


def helm_3() -> Path:
    return conda("helm-3", "kubernetes-helm=3.19") / "helm"


@functools.cache
def debian(package: str, program: str) -> Path:
    """The folder of a program: from PATH, or else unpacked from Debian's package with what it needs."""
    if found := shutil.which(program, path=SYSTEM_PATH):
        return Path(found).parent
    return unpacked(package) / "wrappers"


def unpacked(package: str) -> Path:
    if not shutil.which("apt-get"):
        raise MissingToolError(f"install {package}: it is not on PATH, and there is no apt-get to fetch it")
    return once(f"debian-{package}", lambda folder: _unpack(package, folder))


def debian_kernel() -> Path:
    """Debian's kernel for amd64 with its modules, unpacked and not installed."""
    if not shutil.which("apt-get"):
        raise MissingToolError("there is no apt-get to fetch Debian's kernel with")
    return once("debian-kernel", _unpack_kernel)


def _apt(lists: Path, *arguments: str, program: str = "apt-get") -> list[str]:
    options = {
        "Dir::State::lists": lists,
        "Dir::Cache": lists,
        "Debug::NoLocking": "true",
        "APT::Sandbox::User": "root",
        "APT::Install-Recommends": "false",
    }
    return [program, "-qq", *(f"-o{key}={value}" for key, value in options.items()), *arguments]


def _update(lists: Path) -> None:
    (lists / "partial").mkdir()
    (lists / "archives/partial").mkdir(parents=True)
    _run(_apt(lists, "update"), "read Debian's package lists")


def _unpack(package: str, folder: Path) -> None:
    lists = once("debian-lists", _update)
    (folder / "debs/partial").mkdir(parents=True)
    download = _apt(lists, f"-oDir::Cache::archives={folder}/debs", "install", "--reinstall", "-dy", package)
    _run(download, f"download {package}")
    for archive in (folder / "debs").glob("*.deb"):
        _run(["dpkg-deb", "-x", str(archive), str(folder / "root")], f"unpack {archive.name}")
    shutil.rmtree(folder / "debs")
    libraries = ":".join(
        str(path) for pattern in ("lib", "usr/lib") for path in folder.glob(f"root/{pattern}/*-gnu")
    )
    (folder / "wrappers").mkdir()
    for program in (path for pattern in ("root/*bin/*", "root/usr/*bin/*") for path in folder.glob(pattern)):
        if program.resolve().is_relative_to(folder):
            wrapper = folder / "wrappers" / program.name
            wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{program}" "$@"\n')
            wrapper.chmod(0o755)


def _unpack_kernel(folder: Path) -> None:
    lists = once("debian-lists", _update)
    depends = _run(
        _apt(lists, "depends", "linux-image-amd64", program="apt-cache"), "look up Debian's kernel"
    )
    _run(_apt(lists, "download", *re.findall(r"Depends: (\S+)", depends)), "download Debian's kernel", folder)
    for archive in list(folder.glob("*.deb")):
        _run(["dpkg-deb", "-x", str(archive), str(folder)], f"unpack {archive.name}")
        archive.unlink()


def _run(command: Sequence[str], purpose: str, cwd: Path = REPO) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode:
        raise MissingToolError(f"could not {purpose}:\n{result.stderr[-2000:]}")
    return result.stdout


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    os._exit(0)
