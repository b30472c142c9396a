defmodule NxShard.MLIR.Import.Constants do
  @moduledoc false
  # A compiled program holds a copy of its constants. The large ones become inputs instead, so that
  # every compilation of a program reads them where they lie, though bytecode does not align them.
  #
  # A compilation only numbers them. If it held them, the cache would count them once for each set
  # of shapes, and would keep the file of a program that nobody has any more.

  alias NxShard.IR.Graph
  alias NxShard.MLIR.Op
  alias NxShard.MLIR.Text.Dense
  alias NxShard.Runtime
  alias NxShard.Runtime.{Bytes, NIF}

  @typedoc "The bytes of a program's large constants."
  @type table :: tuple()

  @typedoc "An index into the table, or a buffer with what is not there."
  @type input :: non_neg_integer() | NIF.buffer()

  @large_bytes 64 * 1024

  @spec table([Op.t()]) :: table()
  def table(ops) do
    List.to_tuple(
      for %{attrs: %{"value" => %Dense{data: data}}} <- ops,
          byte_size(data) >= @large_bytes,
          do: data
    )
  end

  @doc "Returns the graph with further inputs, and what to pass for them."
  @spec hoist(Graph.t(), table()) :: {Graph.t(), [input()]}
  def hoist(graph, table) do
    ops = Graph.ops(graph)
    indices = table |> Tuple.to_list() |> Enum.with_index(&{identity(&1), &2}) |> Map.new()

    # OpenBLAS needs this one operand aligned, and a solve without it is slow.
    solved =
      for %{attrs: %{name: :triangular_solve}} = op <- ops,
          into: MapSet.new(),
          do: hd(op.args)

    constants =
      for %{results: [value]} = op <- ops, large?(op), data = op.attrs.data do
        if value in solved,
          do: {value, borrow(Bytes.copy(data))},
          else: {value, indices[identity(data)] || borrow(data)}
      end

    {values, inputs} = Enum.unzip(constants)
    graph = Graph.update_ops(graph, fn ops -> Enum.reject(ops, &large?/1) end)
    {update_in(graph.body.params, &(&1 ++ values)), inputs}
  end

  @spec buffers([input()], table()) :: [NIF.buffer()]
  def buffers(inputs, table),
    do: Enum.map(inputs, &if(is_integer(&1), do: borrow(elem(table, &1)), else: &1))

  defp borrow(data), do: data |> NIF.from_binary(1) |> Runtime.unwrap!() |> tap(&NIF.pin/1)

  # As a key, the bytes themselves would all be hashed.
  defp identity(data), do: {NIF.address(borrow(data)), byte_size(data)}

  defp large?(op), do: op.name == :constant and byte_size(op.attrs.data) >= @large_bytes
end
