# What make installs into its cache when the machine's Elixir or OpenBLAS will not do.
name: nx_shard
channels:
  - conda-forge
  - nodefaults
dependencies:
  - elixir=1.19
  - erlang=29
  - openblas=0.3.34
