# shellcheck shell=bash
# What the scripts share: installing whatever is missing. Source it; it moves to the project's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin
# shellcheck disable=SC2034 # for the scripts that source this
target=${CARGO_TARGET_DIR:-$PWD/target}

say() {
    printf '%s\n' "$*" >&2
}

fail() {
    say "error: $1"
    say "help: $2"
    exit 1
}

seconds_in() {
    [[ $1 =~ ^([1-9][0-9]{0,4})([smh])$ ]] || fail "\`$1\` is not a duration" "write 30s, 10m or 1h"
    local -A unit=([s]=1 [m]=60 [h]=3600)
    echo $((BASH_REMATCH[1] * unit[${BASH_REMATCH[2]}]))
}

# True if root is to be had: as root, or through a sudo that agrees, asking at a terminal if need be.
can_be_root() {
    [[ $EUID == 0 ]] && return
    command -v sudo >/dev/null || return
    sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }
}

as_root() {
    if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are not there yet.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        say "warning: there is no apt here; make sure that you have the likes of: $*"
        return
    fi
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    can_be_root || fail "packages are missing, and this user cannot install them" \
        "have an administrator run: apt-get install ${missing[*]}"
    say "installing ${missing[*]}"
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# once STAMP COMMAND INPUT...: runs COMMAND, unless it has succeeded with the same bytes in these
# files and folders, as the file STAMP records. The script itself is an input too.
once() {
    local digest
    digest=$(find -L "scripts/${0##*/}" "${@:3}" -type f -exec b2sum {} + | sort | b2sum)
    [[ ! -e $1 || $(<"$1") != "$digest" ]] || return 0
    rm -f "$1"
    "$2"
    echo "$digest" >"$1"
}

# Prints the checksums of a wheel's files, but for its bill of materials, which has the time in it.
wheel_record() {
    need_packages unzip
    unzip -p "$1" '*.dist-info/RECORD' | grep -v /sboms/
}

# All that the card and its libraries need to be built.
need_build_tools() {
    need_packages gcc libc6-dev make clang libclang-dev libelf-dev zlib1g-dev pkgconf m4
    if ! command -v cargo >/dev/null; then
        need_packages ca-certificates curl
        say "installing Rust with rustup"
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path >&2
    fi
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    found=$(cargo --version | cut -d ' ' -f 2)
    printf '%s\n' "$needed" "$found" | sort -V -C ||
        fail "this project needs Rust $needed, and cargo is $found" \
            "run \`rustup update stable\`, or install Rust from https://rustup.rs"
}

# What nanet-write links to, and nothing else does.
need_writer_libraries() {
    need_packages libhdf5-dev libzmq3-dev pkgconf
}

# NVIDIA's run-time compiler, whose folder it exports as NANET_NVRTC, unless that is set.
# It is the first of CUDA 12, so that every driver since can load its PTX.
need_nvrtc() {
    [[ -z ${NANET_NVRTC:-} ]] || return 0
    local venv
    venv=$(realpath --canonicalize-missing "$target/nvrtc")
    export NANET_NVRTC=$venv/packages/nvidia/cuda_nvrtc/lib
    [[ ! -e $NANET_NVRTC/libnvrtc.so.12 ]] || return 0
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    say "installing NVRTC"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --upgrade \
        --target "$venv/packages" nvidia-cuda-nvrtc-cu12==12.0.140
}
