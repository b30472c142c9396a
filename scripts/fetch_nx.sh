#!/bin/sh
# Fetches Nx from Hex unless it is already here. Without it the core still builds, so this
# gives up quickly, never prompts, and fails only on a bad setting.

case ${NX_SHARD_NX:-} in installed | none) exit ;; esac
! mix nx.require </dev/null >/dev/null 2>&1 || exit 0

# A setting that Mix refuses is not Hex's fault.
mix nx.source </dev/null >/dev/null || exit

# A firewall that drops packets would otherwise hold each step for minutes.
within() {
  if command -v timeout >/dev/null 2>&1; then timeout "$@"; else shift && "$@"; fi
}

fetch() {
  within 15 mix local.hex --force --if-missing &&
    within 15 mix local.rebar --force --if-missing &&
    within 60 mix deps.get
}

mkdir -p _build
if fetch </dev/null >_build/hex.log 2>&1; then
  echo "Fetched Nx from Hex."
else
  echo "Could not fetch Nx from Hex (see _build/hex.log)."
fi
