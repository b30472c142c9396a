defmodule NxShard.Runtime.Limits do
  @moduledoc false
  # Reads a call's options. A bound on time or memory is its option, or else the setting, or else the default.

  alias NxShard.Runtime.{Cgroup, NIF}

  @type name :: :timeout | :memory_limit | :cache_bytes | :sweep_bytes

  # The longest that `receive` can wait.
  @max_timeout 0xFFFFFFFF

  @spec fetch!(name(), keyword()) :: non_neg_integer() | :infinity
  def fetch!(name, opts \\ []) do
    case with(nil <- option(opts, name), do: Application.get_env(:nx_shard, name)) do
      nil ->
        default(name)

      :infinity ->
        :infinity

      ms when name == :timeout and ms in 0..@max_timeout ->
        ms

      bytes when name != :timeout and is_integer(bytes) and bytes >= 0 ->
        bytes

      other ->
        raise ArgumentError,
              "expected #{inspect(name)} to be #{unit(name)} or :infinity, got: #{inspect(other)}"
    end
  end

  @doc "An option that is false unless it is given."
  @spec boolean!(keyword(), atom()) :: boolean()
  def boolean!(opts, name) do
    with other when not is_boolean(other) <- Keyword.get(opts, name, false) do
      raise ArgumentError, "expected #{inspect(name)} to be a boolean, got: #{inspect(other)}"
    end
  end

  defp option([], _name), do: nil
  defp option(opts, name), do: opts[name]

  defp unit(:timeout), do: "a number of milliseconds below 2^32"
  defp unit(_size), do: "a number of bytes"

  defp default(:timeout), do: :infinity
  defp default(:memory_limit), do: machine_memory()
  defp default(:cache_bytes), do: min(1024 * 1024 * 1024, div(machine_memory(), 8))
  defp default(:sweep_bytes), do: min(256 * 1024 * 1024, div(machine_memory(), 16))

  @doc "The memory of the machine, or of its cgroup if that is less. It is read once."
  @spec machine_memory() :: pos_integer()
  def machine_memory do
    with nil <- :persistent_term.get(__MODULE__, nil) do
      bytes = Enum.min([NIF.physical_memory() | Cgroup.memory_limits("/")])
      :persistent_term.put(__MODULE__, bytes)
      bytes
    end
  end
end
