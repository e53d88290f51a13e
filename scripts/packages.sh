# shellcheck shell=bash
# Installs system packages, for the other scripts here.

SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
[[ -d ${CARGO_HOME:-$HOME/.cargo}/bin ]] && PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

fail() {
    echo "$0: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get --quiet=2 \
        -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 "$@" >&2 </dev/null
}

# One source that cannot be reached should not stop the others from being used.
update_package_lists() {
    apt_get update || echo "$0: going on with the package lists that there are" >&2
}

# Takes PACKAGE, or PACKAGE:PROGRAM where that program will do wherever it came from. It must lie
# under /usr, since a sandbox sees no other.
install_missing() {
    local wanted missing=()
    for wanted; do
        if [[ $wanted == *:* ]]; then
            PATH=$SYSTEM_PATH type -P "${wanted#*:}" >/dev/null
        else
            [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$wanted" 2>/dev/null) == installed* ]]
        fi || missing+=("${wanted%:*}")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || fail "install this system's equivalents of: ${missing[*]}"
    echo "$0: installing ${missing[*]}" >&2
    update_package_lists
    apt_get install --no-install-recommends "${missing[@]}"
}

# The guest is linked statically, so it needs libc.a.
install_build_needs() {
    command -v cargo >/dev/null || fail "install Rust first, with rustup"
    [[ $(cc -print-file-name=libc.a 2>/dev/null) == /* ]] || install_missing gcc:cc libc6-dev
}
