# Set-up shared by the scripts.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export UV_SYSTEM_CERTS=1

fail() {
  echo "$0: $*" >&2
  exit 1
}

has_ros() { python3 -c 'import rclpy' 2>/dev/null; }

# require_packages CHECK PACKAGE...: if the command CHECK fails, install Debian packages, or say which.
require_packages() {
  local check=$1
  shift
  eval "$check" >/dev/null 2>&1 && return
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq && apt-get install -y -qq "$@"
  else
    fail "please install: $*"
  fi
}

# Set UV to the installed uv, or else to one that is installed from PyPI into .venv-uv.
find_uv() {
  UV=$(command -v uv || echo "$ROOT/.venv-uv/bin/uv")
  [ -x "$UV" ] && return
  command -v python3 >/dev/null || fail "please install uv or python3"
  # Outside the checkout, .python-version cannot make pyenv select a missing interpreter.
  require_packages "(cd / && python3 -c 'import ensurepip')" python3-venv
  (cd / && python3 -m venv --clear "$ROOT/.venv-uv")
  "$ROOT/.venv-uv/bin/python" -m pip install --quiet uv
}

# activate_venv NAME [UV ARGUMENTS...]: activate .venv-NAME, with the locked dependencies installed.
# Its interpreter is that of a sourced ROS 2, or else the version in .python-version.
activate_venv() {
  VENV=$ROOT/.venv-$1
  shift
  local interpreter flags=()
  interpreter=$(cat "$ROOT/.python-version")
  if has_ros; then
    interpreter=$(command -v python3)
    flags=(--system-site-packages)
  fi
  find_uv
  "$UV" venv --quiet --allow-existing --python "$interpreter" "${flags[@]}" "$VENV" 2>/dev/null ||
    fail "please install Python $interpreter: it was not found, and uv could not download it"
  touch "$VENV/COLCON_IGNORE"
  source "$VENV/bin/activate"
  (cd "$ROOT" && "$UV" pip install --quiet -r setup.py --constraints requirements.lock "$@")
}

# build_workspace NAME DIRECTORY [COLCON ARGUMENTS...]: build DIRECTORY's packages as a workspace in the venv.
build_workspace() {
  local workspace=$VENV/$1 directory=$2
  shift 2
  mkdir -p "$workspace"
  (cd "$workspace" && colcon build --merge-install --base-paths "$directory" "$@") >"$workspace/build.log" 2>&1 ||
    { tail -n 40 "$workspace/build.log" >&2; fail "colcon build failed"; }
}

source_workspace() {
  set +u
  source "$VENV/$1/install/local_setup.bash"
  set -u
}

install_with_colcon() {
  rm -rf "$VENV/workspace"
  build_workspace workspace "$ROOT"
  source_workspace workspace
}
