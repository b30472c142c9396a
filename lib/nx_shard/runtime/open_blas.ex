defmodule NxShard.Runtime.OpenBLAS do
  @moduledoc false
  # The runtime loads OpenBLAS if it finds it, and works without it otherwise.

  require Logger

  alias NxShard.Runtime.NIF

  @doc "Loads the library ahead of the first run, and warns if it is missing against the user's will."
  @spec load() :: :ok
  def load do
    case {NIF.blas(), System.get_env("NX_SHARD_OPENBLAS")} do
      {{:error, refusal}, chosen} when chosen != "none" -> Logger.warning(warning(refusal))
      _found_or_unwanted -> :ok
    end
  end

  defp warning(refusal) do
    """
    NxShard found no OpenBLAS that it can use#{if refusal != "", do: " (#{refusal})"}. \
    It runs without, but Nx.LinAlg and complex matmuls are slower. To install it:
      Debian, Ubuntu  sudo apt-get install libopenblas0
      Fedora          sudo dnf install openblas-threads
      Alpine          apk add openblas
      macOS           brew install openblas
    Then restart. Or set NX_SHARD_OPENBLAS to the library's path, or to "none" to hide this warning.\
    """
  end

  @spec found?() :: boolean()
  def found?, do: match?({:ok, _build, _kernel}, NIF.blas())

  @spec describe() :: String.t()
  def describe do
    case NIF.blas() do
      {:ok, build, kernel} -> "#{build}, kernel #{kernel}"
      {:error, _refusal} -> "no OpenBLAS"
    end
  end
end
