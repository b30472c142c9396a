defmodule NxShard.MLIR.Import.Constants do
  @moduledoc false
  # A compiled program holds a copy of its constants. The large ones become inputs instead, so that
  # every compilation of a program reads them where they lie, though bytecode does not align them.

  alias NxShard.IR.{Graph, Type}
  alias NxShard.Runtime.{Buffer, Cache, NIF}

  @large_bytes 64 * 1024

  @doc "Returns the graph with further inputs, and the buffers to pass for them."
  @spec hoist(Graph.t()) :: {Graph.t(), [NIF.buffer()]}
  def hoist(graph) do
    ops = Graph.ops(graph)
    # OpenBLAS needs its operands aligned, and a solve without it is slow. A product is not.
    aligns? = Enum.any?(ops, &(&1.attrs[:name] == :triangular_solve))

    constants =
      for %{results: [value]} = op <- ops, large?(op) do
        {type, _shape} = graph.types[value]
        {value, Buffer.from_binary(op.attrs.data, {:u, if(aligns?, do: 8 * Type.width(type), else: 8)})}
      end

    {values, buffers} = Enum.unzip(constants)
    body = %{without_large(graph.body) | params: graph.body.params ++ values}
    {%{graph | body: body}, buffers}
  end

  defp large?(op), do: op.name == :constant and byte_size(op.attrs.data) >= @large_bytes

  defp without_large(region) do
    ops =
      for op <- region.ops,
          not large?(op),
          do: %{op | regions: Enum.map(op.regions, &without_large/1)}

    %{region | ops: ops}
  end
end
