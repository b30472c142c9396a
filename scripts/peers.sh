#!/bin/sh
# Installs the benchmark's peers into the Python environment at $1: torch and transformers, and
# those of jax, onnx and llama that follow.
set -eu

venv=$1
python=$venv/bin/python
shift

has_module() {
  "$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"
}

need() {
  for module; do has_module "$module" || "$python" -m pip install --quiet "$module"; done
}

if [ ! -x "$venv/bin/pip" ]; then
  echo "Installing the peers into $venv"
  ${PYTHON:-python3} -m venv "$venv" || {
    echo "The benchmark needs Python 3 with venv (Debian: sudo apt-get install python3-venv)." >&2
    exit 1
  }
fi

# On Linux pip's torch brings gigabytes of GPU libraries; uv knows where the CPU build is.
has_module torch ||
  { "$python" -m pip install --quiet uv &&
    "$venv/bin/uv" pip install --quiet --python "$python" --torch-backend cpu torch; } ||
  "$python" -m pip install --quiet torch

need transformers

for peer; do
  case $peer in
    jax) need jax ;;
    onnx) need onnx onnxruntime gguf ;;
    # A build for any CPU is several times slower, and pip's cache may hold one.
    llama)
      has_module llama_cpp || {
        echo "Building llama.cpp for this CPU; this needs a C++ compiler and ten minutes, once"
        CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" "$python" -m pip install --quiet \
          --no-cache-dir --no-binary llama-cpp-python llama-cpp-python
      } ;;
  esac
done
