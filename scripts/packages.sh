# Sourced by the other scripts: installs the packages that a job needs and lacks.

build_packages=(cmake ninja-build gcc g++ libc6-dev pkg-config libyajl-dev zlib1g-dev
    libncurses-dev)
test_packages=(libcmocka-dev libjansson-dev tmux python3-venv git dpkg-dev file)
ci_packages=(clang clang-format clang-tidy libclang-rt-dev chromium)
arm_packages=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

user_cache=${XDG_CACHE_HOME:-$HOME/.cache}/vramkeep

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here. If the build fails, install the equivalents of: $*" >&2
        return
    fi
    local missing=() package as_root=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# install_from_conda FILE FOLDER ARGUMENT...: from conda-forge, unless FOLDER has FILE already.
install_from_conda() {
    local file=$1 folder=$2
    shift 2
    [ ! -e "$folder/$file" ] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "Installing $1 needs micromamba, which is not on PATH" >&2
        return 1
    fi
    echo "Installing $1 in $folder" >&2
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
        "$@" >/dev/null
}

# unpack_arm_packages FOLDER PACKAGE...: with apt's lists kept apart, so the system is not changed.
unpack_arm_packages() {
    local root=$1 package
    shift
    [ "$(cat "$root/packages" 2>/dev/null)" != "$*" ] || return 0
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o APT::Sandbox::User="$(id -un)" -o Dir::State::Status=/dev/null
        -o Dir::State::Lists="$root/apt/lists" -o Dir::Cache="$root/apt/cache")
    mkdir -p "$root/apt/lists/partial" "$root/apt/cache"
    "${apt[@]}" update
    (cd "$root/apt" && "${apt[@]}" download "$@")
    for package in "$root"/apt/*.deb; do
        dpkg-deb --extract "$package" "$root"
    done
    rm -r "$root/apt"
    echo "$*" >"$root/packages"
}

# configure FOLDER [CMAKE FLAGS]: prefers Ninja, but keeps the generator of an existing build.
configure() {
    local folder=$1 generator=()
    shift
    [ -f "$folder/CMakeCache.txt" ] || ! command -v ninja >/dev/null || generator=(-G Ninja)
    cmake -S . -B "$folder" "${generator[@]}" --log-level=NOTICE "$@" >/dev/null
}

# As configure, but with no usable toolkit it takes the headers from NVIDIA's packages on PyPI.
configure_with_cuda_headers() {
    local messages headers=$PWD/$1/cuda-headers
    messages=$(configure "$@" 2>&1) || {
        echo "$messages" >&2
        return 1
    }
    if [[ $messages == *"No CUDA toolkit"* ]] &&
        grep -qE '^VRAMKEEP_WITH_CUDA:BOOL=(ON|1|TRUE|YES)$' "$1/CMakeCache.txt"; then
        echo "There is no CUDA toolkit, so its headers will come from PyPI" >&2
        install_packages python3-venv
        if python3 -m venv "$1/python-tools" &&
            "$1/python-tools/bin/pip" install --quiet --disable-pip-version-check --no-deps \
                --upgrade --target "$headers" nvidia-{cuda-runtime,cuda-crt,nvtx}'==13.0.*'; then
            configure "$@" -DVRAMKEEP_CUDA_INCLUDE_DIR="$headers/nvidia/cu13/include"
            return
        fi
    fi
    [ -z "$messages" ] || echo "$messages" >&2
}
