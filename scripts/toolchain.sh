#!/bin/sh
# Finds Elixir and OpenBLAS: the machine's when they will do, or else conda-forge's in the cache.
#
#   exec COMMAND...  runs COMMAND with a fit Elixir on PATH, installing one if need be
#   erts-include     prints the folder of that Elixir's erl_nif.h
#   ensure-blas      installs OpenBLAS if need be
#   blas-flags       prints the linker's flags for OpenBLAS; never installs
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

missing_blas() {
  missing OpenBLAS "sudo apt-get install libopenblas-dev" "sudo dnf install openblas-devel" \
    "brew install openblas"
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
    *)
      missing "a C compiler, and $1 is not on PATH" "sudo apt-get install build-essential" \
        "sudo dnf install gcc make" "xcode-select --install" ;;
  esac
  exit 1
}

# Succeeds if a program that calls OpenBLAS links with these flags.
links() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  echo 'char *openblas_get_config(void); void cblas_sgemm(void);
        int main(void) { cblas_sgemm(); return !openblas_get_config(); }' >"$scratch/probe.c"
  # The shell parses the flags here as it does in a recipe, quotes included.
  eval "${CC:-cc} ${CFLAGS:-} ${LDFLAGS:-} \"\$scratch/probe.c\" $1 -lm -pthread" \
    '-o "$scratch/probe"' >/dev/null 2>&1
)

blas_flags() {
  if links -lopenblas; then echo -lopenblas && return; fi
  for prefix in ${CONDA_PREFIX:+"$CONDA_PREFIX"} /opt/homebrew/opt/openblas \
    /usr/local/opt/openblas "$toolchain"; do
    # By its path: -L would also offer the linker the environment's own libgcc.
    for library in "$prefix/lib/libopenblas.so" "$prefix/lib/libopenblas.dylib"; do
      flags="\"$library\" -Wl,-rpath,\"$prefix/lib\""
      if [ -e "$library" ] && links "$flags"; then echo "$flags" && return; fi
    done
  done
  return 1
}

has_fit_elixir() {
  has elixir && has mix && elixir -e "
    header? = File.exists?(Path.join($erts_include, \"erl_nif.h\"))
    System.halt(if header? and Version.match?(System.version(), \">= 1.17.0\"), do: 0, else: 1)
  " </dev/null >/dev/null 2>&1
}

install_toolchain() {
  [ ! -e "$toolchain" ] ||
    fail "$toolchain is incomplete, or does not suit CC and LDFLAGS." \
      "Remove it to have it installed again."

  if has micromamba; then
    set -- micromamba create --yes
  elif has mamba; then
    set -- mamba env create
  elif has conda; then
    set -- conda env create
  else
    has_fit_elixir || missing_elixir
    blas_flags >/dev/null || missing_blas
    fail "Or put micromamba, mamba or conda on PATH, and make will install what is missing" \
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

action=$1
shift
case $action in
  exec)
    use_elixir
    exec "$@" ;;
  erts-include)
    use_elixir
    elixir -e "IO.puts($erts_include)" </dev/null ;;
  ensure-blas)
    compiler=${CC:-cc}
    need "${compiler%% *}"
    blas_flags >/dev/null || install_toolchain ;;
  blas-flags)
    blas_flags || { missing_blas && fail "Or run \`make setup\` in $PWD to get it from conda-forge."; } ;;
  need)
    for program; do need "$program"; done ;;
  *)
    fail "Unknown action: $action" ;;
esac
