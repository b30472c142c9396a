#!/bin/sh
# Finds Elixir and OpenBLAS: the machine's when they will do, or else conda-forge's in the cache.
#
#   exec COMMAND...  runs COMMAND with a fit Elixir, installed if need be, and the cache's Nx
#   erts-include     prints the folder of that Elixir's erl_nif.h
#   ensure-blas      installs OpenBLAS if need be, and if it can
#   find-blas        prints the OpenBLAS that the runtime would load, or fails
#   blas-folders     prints the folders with OpenBLAS that the system's loader does not know
#   need PROGRAM...  says how to install a missing compiler or linter
set -eu

toolchain=$NX_SHARD_CACHE/toolchain
erts_include='Path.join([:code.root_dir(), "erts-#{:erlang.system_info(:version)}", "include"])'

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null 2>&1
}

# missing WHAT DEBIAN FEDORA MACOS
missing() {
  printf '%s\n' "NxShard needs $1. To install it:" \
    "  Debian, Ubuntu  $2" "  Fedora          $3" "  macOS           $4" >&2
}

missing_elixir() {
  missing "Elixir 1.17 or later, with Erlang's C headers" \
    "sudo apt-get install elixir erlang   (Debian 13 or later; Debian 12's is too old)" \
    "sudo dnf install elixir erlang" "brew install elixir"
}

need() {
  has "$1" && return
  case $1 in
    clang-format | clang-tidy)
      missing "$1" "sudo apt-get install $1" "sudo dnf install clang-tools-extra" \
        "brew install llvm   (and put its bin folder on PATH)" ;;
    clang)
      missing clang "sudo apt-get install clang libclang-rt-dev" "sudo dnf install clang compiler-rt" \
        "brew install llvm   (and put its bin folder on PATH)" ;;
    musl-gcc)
      missing musl-gcc "sudo apt-get install musl-tools" "sudo dnf install musl-gcc" "(Linux only)" ;;
    *)
      missing "a C compiler, and $1 is not on PATH" "sudo apt-get install build-essential" \
        "sudo dnf install gcc make" "xcode-select --install" ;;
  esac
  exit 1
}

# The runtime looks in these after the system's folders. They are printed as C strings.
blas_folders() {
  for prefix in ${CONDA_PREFIX:+"$CONDA_PREFIX"} "$toolchain"; do
    if [ -e "$prefix/lib/libopenblas.so.0" ] || [ -e "$prefix/lib/libopenblas.0.dylib" ]; then
      printf '"%s/lib/",' "$(printf %s "$prefix" | sed 's/[\\"]/\\&/g')"
    fi
  done
}

find_blas() (
  need "$(echo "${CC:-cc}" | cut -d ' ' -f 1)"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  # The shell parses the flags here as it does in a recipe, quotes included.
  eval "${CC:-cc} ${CFLAGS:-} ${LDFLAGS:-}" '-Ic_src -DNXS_OPENBLAS_FOLDERS="$(blas_folders)"' \
    'scripts/find_openblas.c c_src/kernels/blas/openblas.c -ldl -o "$scratch/find"' && "$scratch/find"
)

has_conda() {
  has micromamba || has mamba || has conda
}

has_fit_elixir() {
  has elixir && has mix && elixir -e "
    header? = File.exists?(Path.join($erts_include, \"erl_nif.h\"))
    System.halt(if header? and Version.match?(System.version(), \">= 1.17.0\"), do: 0, else: 1)
  " </dev/null >/dev/null 2>&1
}

install_toolchain() {
  [ ! -e "$toolchain" ] ||
    fail "$toolchain is incomplete." "Remove it to have it installed again."

  if has micromamba; then
    set -- micromamba create --yes
  elif has mamba; then
    set -- mamba env create
  elif has conda; then
    set -- conda env create
  else
    missing_elixir
    fail "Or put micromamba, mamba or conda on PATH, and make will install it" \
      "into $toolchain."
  fi

  echo "Installing Elixir and OpenBLAS from conda-forge into $toolchain" >&2
  mkdir -p "$NX_SHARD_CACHE"
  # The folder is new, and half of an environment would pass for a whole one next time.
  trap 'rm -rf "$toolchain"' EXIT
  trap 'exit 1' HUP INT TERM
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$@" --quiet --prefix "$toolchain" --file environment.yml </dev/null >&2
  trap - EXIT HUP INT TERM
}

use_elixir() {
  if [ "$(command -v elixir)" = "$toolchain/bin/elixir" ] || has_fit_elixir; then return; fi
  [ -x "$toolchain/bin/elixir" ] || install_toolchain
  export PATH="$toolchain/bin:$PATH"
}

# $NX picks a version. Without it the newest will do, unless ERL_LIBS or NX_SHARD_NX has chosen.
use_nx() {
  [ -n "${NX:-}" ] || [ -z "${ERL_LIBS:-}" ] || return 0
  case ${NX_SHARD_NX:-} in hex | none) return ;; esac
  for version in ${NX:-1.0 0.13 0.12}; do
    if [ -d "$NX_SHARD_CACHE/nx/$version" ]; then
      export ERL_LIBS="$NX_SHARD_CACHE/nx/$version"
      return
    fi
  done
}

action=$1
shift
case $action in
  exec)
    use_elixir
    use_nx
    exec "$@" ;;
  erts-include)
    use_elixir
    elixir -e "IO.puts($erts_include)" </dev/null ;;
  ensure-blas)
    if [ -z "${NX_SHARD_OPENBLAS:-}" ] && [ ! -e "$toolchain" ] && has_conda; then
      find_blas >/dev/null || install_toolchain
    fi ;;
  find-blas)
    find_blas ;;
  blas-folders)
    blas_folders ;;
  need)
    for program; do need "$program"; done ;;
  *)
    fail "Unknown action: $action" ;;
esac
