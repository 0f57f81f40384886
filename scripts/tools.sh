# shellcheck shell=bash
# Sourced from the repository's root by the other scripts, which then say what they need.

tools=$PWD/target/tools
export PIP_DISABLE_PIP_VERSION_CHECK=1

missing() {
  echo "missing: $*; install your system's equivalent, and run this again" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_ready() {
  command -v apt-get >/dev/null || missing "$@"
  [ -n "${apt_is_updated:-}" ] || as_root apt-get update -qq
  apt_is_updated=1
}

apt_install() {
  apt_ready "$@"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-upgrade --no-install-recommends "$@" >&2
}

# need_server PROGRAM PACKAGE...
# Unpacks Debian's packages under target/tools. Installing them would also start a service.
need_server() {
  local program=$1 libraries package
  shift
  if PATH=$tools/usr/bin:$tools/usr/sbin:$PATH:/usr/sbin command -v "$program" >/dev/null; then
    return
  fi
  apt_ready "$@"
  mapfile -t libraries < <(apt-cache depends "$@" | awk '$1 == "Depends:" && $2 ~ /^(lib|zlib)/ { print $2 }')
  apt_install "${libraries[@]}"
  mkdir -p "$tools/packages"
  (cd "$tools/packages" && apt-get download -qq "$@" 2>&1 | sed '/unsandboxed/d' >&2)
  for package in "$@"; do
    dpkg-deb --extract "$tools/packages/${package}_"*.deb "$tools"
  done
}

need_redis() {
  need_server redis-server redis-server redis-tools
}

need_redisearch() {
  [ -e "$tools/usr/lib/redis/modules/redisearch.so" ] && return
  apt_ready redis-redisearch
  mkdir -p "$tools/packages"
  (cd "$tools/packages" && apt-get download -qq redis-redisearch 2>&1 | sed '/unsandboxed/d' >&2)
  dpkg-deb --extract "$tools/packages/redis-redisearch_"*.deb "$tools"
}

need_memcached() {
  need_server memcached memcached
}

need_chromium() {
  command -v "${CHROMIUM:-chromium}" >/dev/null || apt_install chromium fonts-dejavu-core
}

need_libmemcached() {
  compgen -G '/usr/lib/*/libmemcached.so.11' >/dev/null || apt_install libmemcached11
}

need_python_packages() {
  cmp -s scripts/requirements.txt "$tools/venv/requirements.txt" && return
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  python3 -m venv "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --requirement scripts/requirements.txt
  cp scripts/requirements.txt "$tools/venv/"
}

# install_python_package PROFILE
install_python_package() {
  need_python_packages
  PATH=$tools/venv/bin:$PATH pip install --quiet --no-build-isolation --force-reinstall \
    --config-settings "build-args=--locked --profile $1" .
}

need_node_packages() {
  cmp -s scripts/package.json "$tools/node/installed.json" && return
  command -v npm >/dev/null || apt_install nodejs npm
  mkdir -p "$tools/node"
  cp scripts/package.json "$tools/node/"
  npm install --prefix "$tools/node" --silent --ignore-scripts --no-package-lock --no-audit --no-fund
  cp scripts/package.json "$tools/node/installed.json"
}

versions=$tools/versions

# need_conda NAME SPECIFICATION...
need_conda() {
  [ -e "$versions/$1/unpacked" ] && return
  command -v micromamba >/dev/null || missing micromamba
  rm -rf "${versions:?}/$1"
  micromamba create --quiet --yes --prefix "$versions/$1" --override-channels --channel conda-forge "${@:2}" >&2
  touch "$versions/$1/unpacked"
}

release=0b50fe893a19b45393f44254f744035f4bd4947a

# unpack_release FOLDER
unpack_release() {
  if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
    echo "commit $release is not in this copy; use a full clone, or run git fetch --unshallow" >&2
    exit 1
  fi
  mkdir -p "$1"
  git archive "$release" | tar -x -C "$1"
}
