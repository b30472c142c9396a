#!/bin/sh
# Installs the benchmark's peers, jax, torch and transformers, into the Python environment at $1.
set -eu

venv=$1
python=$venv/bin/python

has_module() {
  "$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"
}

if [ ! -x "$venv/bin/pip" ]; then
  echo "Installing jax, torch and transformers into $venv"
  ${PYTHON:-python3} -m venv "$venv" || {
    echo "The benchmark needs Python 3 with venv (Debian: sudo apt-get install python3-venv)." >&2
    exit 1
  }
fi

has_module jax || "$python" -m pip install --quiet jax

# On Linux pip's torch brings gigabytes of GPU libraries; uv knows where the CPU build is.
has_module torch ||
  { "$python" -m pip install --quiet uv &&
    "$venv/bin/uv" pip install --quiet --python "$python" --torch-backend cpu torch; } ||
  "$python" -m pip install --quiet torch

has_module transformers || "$python" -m pip install --quiet transformers
