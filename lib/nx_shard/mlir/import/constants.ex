defmodule NxShard.MLIR.Import.Constants do
  @moduledoc false
  # A compiled program holds a copy of its constants. The large ones become inputs instead, so that
  # every compilation of a program reads them where they lie.

  alias NxShard.IR.{Graph, Type}
  alias NxShard.Runtime.{Buffer, Cache, NIF}

  @large_bytes 64 * 1024

  @doc "Returns the graph with further inputs, and the buffers to pass for them."
  @spec hoist(Graph.t()) :: {Graph.t(), [NIF.buffer()]}
  def hoist(graph) do
    constants =
      for %{results: [value]} = op <- Graph.ops(graph), large?(op) do
        {type, _shape} = graph.types[value]
        {value, {op.attrs.data, Type.width(type)}}
      end

    {values, contents} = Enum.unzip(constants)
    body = %{without_large(graph.body) | params: graph.body.params ++ values}
    {%{graph | body: body}, buffers(contents)}
  end

  defp large?(op), do: op.name == :constant and byte_size(op.attrs.data) >= @large_bytes

  defp without_large(region) do
    ops =
      for op <- region.ops,
          not large?(op),
          do: %{op | regions: Enum.map(op.regions, &without_large/1)}

    %{region | ops: ops}
  end

  defp buffers([]), do: []

  # Bytecode does not align its constants, and one that is not aligned is copied. The cache lets
  # the compilations for other shapes and meshes share that copy.
  defp buffers(contents) do
    Cache.fetch({:constants, contents}, fn ->
      for {data, width} <- contents, do: Buffer.from_binary(data, {:u, 8 * width})
    end)
  end
end
