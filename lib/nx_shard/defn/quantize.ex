defmodule NxShard.Defn.Quantize do
  @moduledoc false
  # Picks the matrices of a container, and has the runtime round them.

  alias Nx.Defn.Composite
  alias NxShard.{Backend, Runtime}
  alias NxShard.Defn.{Leaves, Specs}
  alias NxShard.Runtime.{Collector, NIF}

  @types %{{:f, 32} => :f32, {:f, 16} => :f16, {:bf, 16} => :bf16}

  # A smaller matrix saves little, and a narrower one is mostly padding.
  @fewest_elements 16_384
  @shortest_side 64

  @spec run(Nx.Container.t(), keyword()) :: Nx.Container.t()
  def run(container, opts) do
    {bits, only} = options!(opts)
    container = Composite.traverse(container, &Nx.to_tensor/1)
    leaves = Enum.zip(Composite.flatten_list([container]), Specs.paths(container))

    chosen =
      for {tensor, path} <- leaves,
          do: matrix?(tensor) && only.(path, Nx.to_template(tensor)) && {tensor, path}

    rounded = chosen |> Enum.filter(& &1) |> round_all(bits)

    Leaves.zip(container, chosen, fn tensor, chosen ->
      if chosen, do: with_buffer(tensor, rounded[identity(tensor)]), else: tensor
    end)
  end

  defp options!(opts) do
    opts = Keyword.validate!(opts, bits: 8, only: fn _path, _template -> true end)

    cond do
      opts[:bits] not in [4, 8] ->
        raise ArgumentError, "expected :bits to be 8 or 4, got: #{inspect(opts[:bits])}"

      not is_function(opts[:only], 2) ->
        raise ArgumentError,
              "expected :only to be a function of a path and a template, got: #{inspect(opts[:only])}"

      true ->
        {opts[:bits], opts[:only]}
    end
  end

  defp matrix?(%{shape: {rows, columns}, vectorized_axes: []} = tensor) do
    is_map_key(@types, tensor.type) and min(rows, columns) >= @shortest_side and
      rows * columns >= @fewest_elements
  end

  defp matrix?(_tensor), do: false

  # Tied weights that are one tensor stay one.
  defp identity(%{data: %Backend{buffer: buffer}} = tensor), do: {buffer, tensor.shape}
  defp identity(tensor), do: tensor

  defp round_all(chosen, bits) do
    chosen
    |> Enum.uniq_by(&identity(elem(&1, 0)))
    |> Stream.map(fn {tensor, path} -> {tensor, path, buffer!(tensor, path)} end)
    |> Task.async_stream(&{&1, round_one(&1, bits)}, timeout: :infinity, ordered: false)
    |> Map.new(fn
      {:ok, {{_tensor, path, _buffer}, {:error, reason}}} when is_binary(reason) ->
        raise ArgumentError, "cannot quantize #{name(path)}: #{reason}"

      {:ok, {{tensor, _path, _buffer}, answer}} ->
        buffer = Runtime.unwrap!(answer)
        Collector.owe(NIF.held_bytes(buffer))
        {identity(tensor), buffer}
    end)
  end

  defp buffer!(tensor, path) do
    with %_remote{} <- Backend.data(tensor) do
      raise ArgumentError,
            "cannot quantize #{name(path)}: it is on a mesh of nodes. Quantize it before you place it"
    end
  end

  defp round_one({%{shape: {rows, columns}} = tensor, _path, buffer}, bits),
    do: NIF.quantize(buffer, @types[tensor.type], rows, columns, summed(rows, columns), bits)

  # A layer's weights are summed down their columns. A table with a row for each word is far taller,
  # and is summed along its rows.
  defp summed(rows, columns), do: if(rows > 8 * columns or rows >= 30_000, do: 1, else: 0)

  defp with_buffer(%{data: %Backend{} = data} = tensor, buffer),
    do: %{tensor | data: %{data | buffer: buffer, origin: nil}}

  defp with_buffer(tensor, buffer), do: %{tensor | data: %Backend{buffer: buffer}}

  defp name([]), do: "the tensor"
  defp name(path), do: "the tensor at #{inspect(path, charlists: :as_lists)}"
end
