"""Building our side in the checkout, and the peers in a cache folder outside it."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .model import ROOT, BenchError, say

PYTORCH_VERSION = "2.10.0"
PYTORCH_PACKAGES = [
    f"libtorch={PYTORCH_VERSION}=cuda129_mkl_hd6d2a1f_303",
    "cuda-cudart_linux-64=12.9.79",
    "cuda-cudart-dev_linux-64=12.9.79",
    "cuda-crt-dev_linux-64=12.9.86",
    "libstdcxx=16.2.0",
]
RMM_VERSION = "25.10.0"
RMM_PACKAGES = [f"librmm-cu13=={RMM_VERSION}", "rapids-logger==0.1.19"]
PEER_MODULES = ("pytorch", "cub", "rmm")

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramkeep" / "peers"
PYTORCH = CACHE / f"pytorch-{PYTORCH_VERSION}"
RMM = CACHE / f"rmm-{RMM_VERSION}"


def run(command: list[str | Path], **environment: str) -> None:
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise BenchError(f"{Path(command[0]).name} failed:\n{done.stdout[-3000:].strip()}")


def cmake_setting(build: Path, name: str) -> str:
    found = re.search(rf"^{name}:\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def build_ours(build: Path) -> Path:
    """Gives the folder of the CUDA toolkit's headers."""
    if not (build / "bench").is_dir():
        run(["cmake", "-S", ROOT, "-B", build, "-DVRAMKEEP_BUILD_BENCH=ON"])
    headers = cmake_setting(build, "VRAMKEEP_CUDA_INCLUDE_DIR")
    if not headers or headers.endswith("NOTFOUND"):
        raise BenchError("this needs the CUDA toolkit; vramkeep-bench runs without it")
    is_optimised = cmake_setting(build, "CMAKE_BUILD_TYPE") in ("Release", "RelWithDebInfo")
    if not is_optimised or cmake_setting(build, "VRAMKEEP_SANITIZE"):
        raise BenchError(f"{build} is not an optimised build: name another with --build")
    run(["cmake", "--build", build, "--target", "bench_compare", "-j", str(os.cpu_count() or 1)])
    return Path(headers)


def install_pytorch(folder: Path) -> None:
    micromamba = shutil.which("micromamba")
    if not micromamba:
        raise BenchError("it comes from conda-forge, and micromamba is not installed")
    say(f"Downloading PyTorch (820 MB, of which 35 MB are kept) into {CACHE}")
    packages, whole = CACHE / "mamba", CACHE / "mamba" / "whole"
    shutil.rmtree(whole, ignore_errors=True)
    create = ["create", "-qy", "--no-deps", "--override-channels", "-c", "conda-forge", "-p"]
    run(
        [micromamba, *create, whole, *PYTORCH_PACKAGES],
        CONDA_OVERRIDE_CUDA="12.9",
        MAMBA_ROOT_PREFIX=str(packages),
    )
    toolkit = next((whole / "targets").iterdir())
    shutil.copytree(toolkit / "include", folder / "include")
    for headers in ("c10", "torch/headeronly"):
        shutil.copytree(whole / "include" / headers, folder / "include" / headers)
    (folder / "lib").mkdir()
    for library in ("libc10.so", "libc10_cuda.so", "libstdc++.so.6"):
        shutil.copy(whole / "lib" / library, folder / "lib")
    # Apart from the rest, so that the stand-in can take its place.
    (folder / "runtime").mkdir()
    shutil.copy(toolkit / "lib" / "libcudart.so.12", folder / "runtime")
    shutil.rmtree(packages)


def install_rmm(folder: Path) -> None:
    say(f"Downloading RMM into {CACHE}")
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *RMM_PACKAGES])


def install(module: str, offline: bool) -> None:
    installers = {"pytorch": (PYTORCH, install_pytorch), "rmm": (RMM, install_rmm)}
    if module not in installers or installers[module][0].is_dir():
        return
    folder, installer = installers[module]
    if offline:
        raise BenchError("it is not installed, and --offline was given")
    partial = CACHE / f"{module}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    installer(partial)
    partial.rename(folder)


def library_flags(*libraries: Path) -> list[str]:
    return [
        flag
        for path in libraries
        for flag in (f"-L{path.parent}", f"-l:{path.name}", f"-Wl,-rpath,{path.parent}")
    ]


def runtime_folders(headers: Path) -> list[Path]:
    """Where NVIDIA's own shared runtimes are."""
    return [headers.parent / "lib64", headers.parent / "lib", PYTORCH / "runtime"]


def peer_flags(module: str, headers: Path) -> list[str]:
    if module == "pytorch":
        names = ("libc10_cuda.so", "libc10.so", "libstdc++.so.6")
        return [f"-I{PYTORCH}/include", *library_flags(*(PYTORCH / "lib" / n for n in names))]
    runtime = [f"-I{headers}", *(f"-L{path}" for path in runtime_folders(headers)), "-lcudart"]
    if module == "cub":
        return [f"-I{headers}/cccl", *runtime]
    return [
        "-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE",
        *(f"-I{RMM}/{path}" for path in ("librmm/include", "librmm/include/rapids")),
        f"-I{RMM}/rapids_logger/include",
        "-Wl,--no-as-needed",
        *library_flags(
            RMM / "librmm/lib64/librmm.so", RMM / "rapids_logger/lib64/librapids_logger.so"
        ),
        *runtime,
    ]


def build_peer(module: str, headers: Path, offline: bool) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    install(module, offline)
    source = ROOT / "bench" / "contestants" / f"{module}.cpp"
    # Header-only peers get to inline and bind their own functions, as they would in a program.
    flags = ["-std=c++17", "-O3", "-DNDEBUG", "-shared", "-fPIC", "-fno-semantic-interposition"]
    flags += ["-fvisibility-inlines-hidden", "-Wl,-Bsymbolic-functions"]
    flags += peer_flags(module, headers)
    inputs = source.read_text() + (ROOT / "bench/harness/contestant.h").read_text() + str(flags)
    built = CACHE / f"{module}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}.so"
    if not built.exists():
        say(f"Building the {module} contestant")
        partial = built.with_suffix(f".{os.getpid()}")
        run([os.environ.get("CXX", "c++"), f"-iquote{ROOT}/bench", source, *flags, "-o", partial])
        partial.rename(built)
    return built


def peer_version(module: str, headers: Path) -> str:
    if module != "cub":
        return {"pytorch": f"PyTorch {PYTORCH_VERSION}", "rmm": f"RMM {RMM_VERSION}"}[module]
    text = next(headers.glob("**/cub/version.cuh")).read_text()
    number = int(re.findall(r"#\s*define CUB_VERSION (\d+)", text)[0])
    return f"CUB {number // 100000}.{number // 100 % 1000}.{number % 100}"
