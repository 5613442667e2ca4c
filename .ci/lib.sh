# shellcheck shell=bash
# Helpers for .ci/run and its steps. Source it from the repository's root.

export CI_TOOLS="$PWD/target/ci"
export CI_ENV="$CI_TOOLS/env.sh"
export PATH="$CI_TOOLS/venv/bin:$CI_TOOLS/bin:$PATH"
mkdir -p "$CI_TOOLS/bin"

# need_debian PACKAGE...
need_debian() {
  local root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || root=(sudo "${root[@]}")
  "${root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 update
  "${root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" >/dev/null
}

# need_command COMMAND PACKAGE...: installs Debian's packages, unless the command is there.
need_command() {
  command -v "$1" >/dev/null || need_debian "${@:2}"
}

# need_python PIP_ARGUMENT...: installs into a virtual environment, which is first on PATH.
need_python() {
  if [[ ! -x "$CI_TOOLS/venv/bin/pip" ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || need_debian python3-venv
    python3 -m venv --clear "$CI_TOOLS/venv"
    hash -r
  fi
  "$CI_TOOLS/venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# export_to_later_steps NAME VALUE
export_to_later_steps() {
  printf 'export %s=%q\n' "$1" "$2" >>"$CI_ENV"
}
