#!/bin/sh
# Prints what the build uses. The facts that need no build come first, in case it fails.
set -eu

row() {
  printf '%-10s %s\n' "$1" "$2"
}

row Elixir "$(elixir --version | tail -n 1), $(command -v elixir)"
row Compiler "$(${CC:-cc} --version | head -n 1)"
row Nx "$(mix nx.source)"
row "Nx cached" "$(cd "$NX_SHARD_CACHE/nx" 2>/dev/null && echo *)"

log=$(mix compile 2>&1) || { printf '%s\n' "$log" "The build fails." && exit 1; }

mix run --no-compile -e '
  info = NxShard.Runtime.info()

  for {name, value} <- [
        BLAS: info.blas,
        ISA: "#{info.isa}, #{System.schedulers_online()} cores",
        Erlang: "OTP #{System.otp_release()}, ERTS #{:erlang.system_info(:version)}"
      ] do
    IO.puts("#{String.pad_trailing(to_string(name), 10)} #{value}")
  end'
