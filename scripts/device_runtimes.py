"""Install the runtimes that stand in for devices, under build/devices. Needs Debian 12 on x86-64, and micromamba.

Nothing is installed system-wide. `launchers.json` there says how to start a Python that has each runtime.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

HOME = Path(__file__).resolve().parent.parent / "build" / "devices"
OLD_MNN = ("3.0.0", "3.1.0", "3.2.0", "3.4.0", "3.5.0", "3.6.0")
# LiteRT's wheels stand for the release of TensorFlow that followed them.
OLD_TFLITE = {
    "2.14": "tflite-runtime==2.14.0",
    "2.18": "ai-edge-litert==1.0.1",
    "2.20": "ai-edge-litert==1.4.0",
    "2.21": "ai-edge-litert==2.1.2",
}
OLD_NCNN = ("20240102", "20240820", "20250428", "20260114")
NCNN = "ncnn==1.0.20261020"
MNN = "MNN==3.6.1"
LITERT = "ai-edge-litert==2.4.1"
NUMPY = "numpy==2.2.6"
# The emulated processors. The first has i8mm, the second half precision and dot products, the third none of them.
PROCESSORS = {"arm": "max,sve=off,sme=off,pauth=off", "cortex-a76": "cortex-a76", "cortex-a53": "cortex-a53"}

Launcher = dict[str, object]


def call(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)


def made(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that is filled once. It gets its name only when it is complete."""
    folder = HOME / name
    if not folder.exists():
        print(f"Installing {name} in {HOME}", file=sys.stderr)
        draft = HOME / "incomplete"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        fill(draft)
        draft.rename(folder)
    return folder


def python_packages(name: str, *arguments: str) -> Path:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    return made(name, lambda folder: call(*pip, "--python-version=3.11", "--target", folder, *arguments))


def debian_packages(name: str, architecture: str, *packages: str) -> Path:
    """Unpack packages, with all that they depend on, as if on an empty system."""

    def fill(root: Path) -> None:
        state = root / "apt"
        for part in ("lists", "archives"):
            (state / part / "partial").mkdir(parents=True)
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Install-Recommends": "false",
            "Debug::NoLocking": "true",
            "Dir::Cache": state,
            "Dir::State::Lists": state / "lists",
            "Dir::State::status": os.devnull,
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        subprocess.run([*apt, "update"], check=False)  # a source that lacks this architecture is no obstacle
        call(*apt, "--download-only", "install", *packages)
        for package in (state / "archives").glob("*.deb"):
            call("dpkg-deb", "--extract", package, root)
        shutil.rmtree(state)

    return made(name, fill)


def on_host(packages: Path, **variables: object) -> Launcher:
    environment = {"PYTHONPATH": packages, **variables}
    return {"command": [sys.executable, "-S"], "environment": {key: str(value) for key, value in environment.items()}}


def emulated() -> dict[str, Launcher]:
    qemu = debian_packages("qemu", "amd64", "qemu-user-static") / "usr/bin/qemu-aarch64-static"
    root = debian_packages("arm-system", "arm64", "python3.11", "libstdc++6", "libgomp1")
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_27", "_2_28")]
    packages = python_packages("arm", *platforms, "--no-deps", MNN, LITERT, NUMPY, "ml_dtypes", "typing_extensions")
    # LiteRT reads this file, and would otherwise be shown the host's.
    core = {"Features": "fp asimd", "CPU implementer": "0x41", "CPU architecture": 8, "CPU part": "0xd0b"}
    fields = "".join(f"{key}\t: {value}\n" for key, value in core.items())
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n{fields}\n" for n in range(os.cpu_count() or 1)))

    def on(processor: str, packages: Path) -> Launcher:
        command = [qemu, "-L", root, "-cpu", processor, root / "usr/bin/python3.11", "-S"]
        return on_host(packages) | {"command": list(map(str, command))}

    ncnn = python_packages("arm-ncnn", *platforms, "--no-deps", NCNN, NUMPY)
    launchers = {name: on(processor, packages) for name, processor in PROCESSORS.items()}
    return launchers | {"arm-ncnn": on(PROCESSORS["arm"], ncnn)}


def software_gpu() -> Launcher:
    """Debian 12's own Vulkan driver is too old for the accelerator."""
    vulkan = HOME / "vulkan"  # its files hold their own path, so it cannot be moved into place
    if not list(vulkan.glob("share/vulkan/icd.d/lvp_icd*.json")):
        packages = ["mesa-lavapipe", "libvulkan-loader"]
        call("micromamba", "create", "--quiet", "--yes", "--prefix", vulkan, "--channel", "conda-forge", *packages)
    (driver,) = vulkan.glob("share/vulkan/icd.d/lvp_icd*.json")
    return on_host(python_packages("litert", LITERT, NUMPY), VK_ICD_FILENAMES=driver, LD_LIBRARY_PATH=vulkan / "lib")


def install() -> None:
    if missing := [tool for tool in ("apt-get", "dpkg-deb", "micromamba") if not shutil.which(tool)]:
        sys.exit(f"Setting up the devices needs {' and '.join(missing)} on PATH")
    if sys.version_info[:2] != (3, 11):
        sys.exit("The old runtimes' wheels need Python 3.11")
    launchers = emulated() | {"gpu": software_gpu()}
    for release in OLD_MNN:
        launchers[f"mnn-{release}"] = on_host(python_packages(f"mnn-{release}", f"MNN=={release}", "numpy<2"))
    for release, wheel in OLD_TFLITE.items():
        launchers[f"tflite-{release}"] = on_host(python_packages(f"tflite-{release}", wheel, "numpy<2"))
    for release in OLD_NCNN:
        wheels = python_packages(f"ncnn-{release}", "--no-deps", f"ncnn==1.0.{release}", "numpy<2")
        launchers[f"ncnn-{release}"] = on_host(wheels)
    (HOME / "launchers.json").write_text(json.dumps(launchers, indent=1))
