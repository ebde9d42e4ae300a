# Sourced by the other scripts: installs the Debian packages that a job needs and lacks.

build_packages=(cmake ninja-build gcc g++ libc6-dev pkg-config libjansson-dev zlib1g-dev
    libncurses-dev)
test_packages=(libcmocka-dev tmux python3-venv git dpkg-dev file)
ci_packages=(clang clang-format clang-tidy libclang-rt-dev)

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

# configure FOLDER [CMAKE FLAGS]: prefers Ninja, but keeps the generator of an existing build.
configure() {
    local folder=$1 generator=()
    shift
    [ -f "$folder/CMakeCache.txt" ] || ! command -v ninja >/dev/null || generator=(-G Ninja)
    cmake -S . -B "$folder" "${generator[@]}" --log-level=NOTICE "$@" >/dev/null
}
