# shellcheck shell=bash
# Sourced by the other scripts, which then say what they need.

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs Debian packages, or elsewhere names what is missing.
apt_install() {
  if ! command -v apt-get >/dev/null; then
    echo "missing: $*; install your system's equivalent, and run this again" >&2
    exit 1
  fi
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
}

need_chromium() {
  command -v "${CHROMIUM:-chromium}" >/dev/null || apt_install chromium fonts-dejavu-core
}
