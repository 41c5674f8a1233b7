"""Say so, before pip fails obscurely, where PyTorch has no build. Any Python 3 can run this."""

import platform
import sys

SUPPORTED = (
    "Supported: Python 3.11 or later, on Linux (x86-64 or Arm, glibc 2.28 or later), macOS 12 or "
    "later on Apple silicon, or 64-bit Windows."
)


def _numbers(version: str) -> "tuple[int, ...]":
    return tuple(int(part) for part in version.split(".")[:2] if part.isdigit())


def fault() -> "str | None":
    system, machine = platform.system(), platform.machine().lower()
    if _numbers(platform.python_version()) < (3, 11):
        return "This Python is too old. Name another: make PYTHON=python3.11"
    if machine not in ("x86_64", "amd64", "arm64", "aarch64") or sys.maxsize < 2**32:
        return "PyTorch has no build for this processor, or for a 32-bit Python."
    if system == "Darwin" and machine != "arm64":
        return (
            "PyTorch has no build for Intel Macs. Use a Linux container; on Apple silicon, use a "
            "Python that does not run under Rosetta."
        )
    if system == "Darwin" and _numbers(platform.mac_ver()[0]) < (12,):
        return "PyArrow has no build for macOS 11 or older. Upgrade, or use a Linux container."
    library, version = platform.libc_ver()
    if system == "Linux" and (library != "glibc" or _numbers(version) < (2, 28)):
        return "PyTorch needs glibc 2.28 or later. Use a container, such as Apptainer on a cluster."
    return None


if __name__ == "__main__":
    reason = fault()
    sys.exit(reason and reason + "\n" + SUPPORTED)
