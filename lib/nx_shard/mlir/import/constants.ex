defmodule NxShard.MLIR.Import.Constants do
  @moduledoc false
  # A compiled program holds a copy of its constants. The large ones become inputs instead, so that
  # every compilation of a program reads them where they lie, though bytecode does not align them.

  alias NxShard.IR.Graph
  alias NxShard.Runtime.{Buffer, NIF}

  @large_bytes 64 * 1024

  @doc "Returns the graph with further inputs, and the buffers to pass for them."
  @spec hoist(Graph.t()) :: {Graph.t(), [NIF.buffer()]}
  def hoist(graph) do
    ops = Graph.ops(graph)
    # OpenBLAS needs this one operand aligned, and a solve without it is slow.
    solved =
      for %{attrs: %{name: :triangular_solve}} = op <- ops,
          into: MapSet.new(),
          do: hd(op.args)

    constants =
      for %{results: [value]} = op <- ops, large?(op) do
        {type, _shape} = graph.types[value]
        {value, Buffer.from_binary(op.attrs.data, if(value in solved, do: type, else: {:u, 8}))}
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
