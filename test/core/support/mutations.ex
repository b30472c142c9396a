defmodule NxShard.Mutations do
  @moduledoc false
  # Damages programs at random. Each must then give a result, or an error that says what is wrong.

  import Bitwise
  import ExUnit.Assertions

  alias NxShard.{Array, Exports, JaxCase, MLIR, MLIRText, OpMutations}
  alias NxShard.IR.Type
  alias NxShard.MLIR.Types

  @numbers ~w(0 1 2 3 4 8 -1 33 4294967296 99999999999999999999)

  @clean ~S/\A(line \d+, column \d+: |byte \d+: |this (is|export|JAX export) |the program (has|takes)/ <>
           ~S/|argument \d+ of|NxShard has no element|a tensor (has|cannot))|needs OpenBLAS/

  # The ops that no fixture has.
  @rare """
  %1 = stablehlo.tuple %v, %s : (V, S) -> tuple<V, S>
  %2 = stablehlo.get_tuple_element %1[1] : (tuple<V, S>) -> S
  %3 = stablehlo.create_token : !stablehlo.token
  %4 = stablehlo.after_all %3, %3 : !stablehlo.token
  %5 = stablehlo.broadcast %v, sizes = [4] : (V) -> M
  %6 = stablehlo.dot %m, %v : (M, V) -> V
  %7 = stablehlo.get_dimension_size %m, dim = 1 : (M) -> tensor<i32>
  %8 = stablehlo.cholesky %m, lower = true : M
  %9 = "stablehlo.triangular_solve"(%m, %m) {left_side = true, transpose_a = #stablehlo<transpose ADJOINT>} : (M, M) -> M
  %10 = "stablehlo.if"(%p) ({ %c = stablehlo.iota dim = 0 : V  stablehlo.return %c : V },
    { %c = stablehlo.constant dense<1.0> : V  stablehlo.return %c : V }) : (tensor<i1>) -> V
  %11 = "stablehlo.map"(%v, %v) ({ ^bb0(%a: S, %b: S): stablehlo.return %b : S }) : (V, V) -> V
  %12 = "stablehlo.collective_broadcast"(%v) {replica_groups = dense<[[6, 1]]> : tensor<1x2xi64>} : (V) -> V
  %13 = "stablehlo.case"(%7) ({ %c = stablehlo.iota dim = 0 : V  stablehlo.return %c : V }) : (tensor<i32>) -> V
  %14 = stablehlo.replica_id : tensor<ui32>
  %15:2 = stablehlo.optimization_barrier %v, %s : V, S
  %r = sdy.propagation_barrier %v allowed_direction=NONE : V
  """

  @doc "Checks `count` programs with that kind of damage. The caller seeds `:rand`."
  @spec check(:text | :binary | :structure, pos_integer()) :: true
  def check(:structure, count) do
    types = %{"S" => "tensor<f32>", "V" => "tensor<4xf32>", "M" => "tensor<4x4xf32>"}
    rare = Regex.replace(~r/\b[SVM]\b/, MLIRText.program(@rare, "V"), &types[&1])
    fixtures = Enum.map(JaxCase.folders("corpus") ++ JaxCase.folders("jax"), &JaxCase.text/1)

    # Each kind of op gets an equal share, and those with attributes or regions have the most to check.
    kinds =
      [rare | fixtures]
      |> Enum.flat_map(&OpMutations.samples/1)
      |> Enum.group_by(fn {op, _context} -> {op.name, op.attrs["call_target_name"]} end)
      |> Enum.sort()
      |> Enum.flat_map(fn {_kind, [{op, _context} | _] = samples} ->
        List.duplicate(samples, 1 + 2 * min(map_size(op.attrs), 2) + 4 * length(op.regions))
      end)

    outcomes =
      for samples <- Enum.take(Stream.cycle(kinds), count) do
        {op, context} = Enum.random(samples)
        op = Enum.reduce(1..:rand.uniform(2), op, fn _round, op -> OpMutations.mutate(op) end)
        outcome(OpMutations.program({op, context}), &zeros/1)
      end

    assert %{result: results, error: errors} = Enum.frequencies(outcomes)
    assert results > count / 8 and errors > count / 8
  end

  def check(form, count) do
    samples = samples(form)

    outcomes =
      for _ <- 1..count do
        {sample, inputs} = Enum.random(samples)

        sample
        |> mutate(:rand.uniform(8))
        |> IO.iodata_to_binary()
        |> outcome(fn _program -> inputs end)
      end

    assert %{result: results, error: errors} = Enum.frequencies(outcomes)
    assert results > count / 20 and errors > count / 20
  end

  defp zeros(program) do
    for {type, shape} <- program.inputs,
        do: %Array{
          type: type,
          shape: shape,
          data: <<0::size(8 * Type.bytes(Types.storage(type), shape))>>
        }
  end

  defp samples(:text) do
    static =
      for folder <- JaxCase.folders("corpus") ++ JaxCase.folders("jax"),
          do: {JaxCase.text(folder), JaxCase.arrays(folder, "in")}

    for {text, inputs} <- static ++ stored("mlir"),
        byte_size(text) < 50_000,
        do: {List.to_tuple(Enum.concat(Regex.scan(~r/\d+|[a-zA-Z_]+|\s+|./, text))), inputs}
  end

  defp samples(:binary),
    do: Enum.filter(stored("{export,mlirbc}"), &(byte_size(elem(&1, 0)) < 15_000))

  defp stored(suffix),
    do: for(path <- Exports.paths("*", suffix), do: {File.read!(path), Exports.inputs(path)})

  @doc "Reads a program and runs it. Any error must be a clean one."
  @spec outcome(binary(), (MLIR.Program.t() -> [NxShard.Array.t()])) :: :result | :error
  def outcome(bytes, arguments) do
    program = MLIR.parse!(bytes)
    inputs = arguments.(program)

    # Other tests count the runs of the devices with higher ids.
    large? = program.mesh != nil and Nx.Defn.Mesh.size(program.mesh) > 8
    mode = if large?, do: :strip, else: Enum.random([:keep, :strip])
    results = MLIR.run(program, inputs, shardings: mode, timeout: 200, memory_limit: 2 ** 26)
    if large?, do: MLIR.explain(program, shapes: Enum.map(inputs, & &1.shape))
    types = Enum.map(results, &{&1.type, &1.shape})
    assert Types.fits?({:tuple, types}, {:tuple, program.outputs})
    :result
  rescue
    _error in [NxShard.TimeoutError, NxShard.MemoryLimitError] ->
      :error

    error ->
      assert is_struct(error, ArgumentError) and clean?(Exception.message(error), bytes),
             "#{Exception.format(:error, error, __STACKTRACE__)}\n#{Base.encode64(bytes)}"

      :error
  end

  # An assertion's message is the export's own, and may be what was damaged.
  defp clean?(message, bytes) do
    String.valid?(message) and
      (message =~ Regex.compile!(@clean) or
         (bytes =~ "shape_assertion" and message =~ ~r/Input shapes|shapes specification/))
  end

  defp mutate(bytes, kind) when is_binary(bytes) do
    at = :rand.uniform(byte_size(bytes)) - 1
    <<before::binary-size(^at), byte, rest::binary>> = bytes

    case kind do
      1 -> before
      2 -> [before, rest]
      3 -> [before, byte, :rand.bytes(:rand.uniform(3)), rest]
      4 -> [before, :rand.bytes(1), rest]
      5 -> [before, bxor(byte, 1 <<< (:rand.uniform(8) - 1)), rest]
      # The largest varint, which keeps the offsets of all that follows.
      6 -> [before, <<0, -1::64>>, binary_slice(rest, 8..-1//1)]
      # A neighbouring index is often still valid, and so reaches further.
      _ -> [before, byte + Enum.random([-4, -2, 2, 4]) &&& 0xFF, rest]
    end
  end

  defp mutate(tokens, 1), do: tokens |> Tuple.to_list() |> Enum.take(place(tokens))
  defp mutate(tokens, 2), do: replace(tokens, place(tokens), "")
  defp mutate(tokens, 3), do: replace(tokens, place(tokens), <<:rand.uniform(256) - 1>>)
  defp mutate(tokens, 4), do: replace(tokens, place(tokens), elem(tokens, place(tokens)))

  defp mutate(tokens, 5),
    do: replace(tokens, place(tokens, ~r/[a-z]/), elem(tokens, place(tokens, ~r/[a-z]/)))

  # Changing a word or a size everywhere keeps the types in step, and so reaches further.
  defp mutate(tokens, 6) do
    class = Enum.random([~r/\d/, ~r/[a-z]/])
    [old, new] = for _ <- 1..2, do: elem(tokens, place(tokens, class))
    for token <- Tuple.to_list(tokens), do: if(token == old, do: new, else: token)
  end

  defp mutate(tokens, _kind), do: replace(tokens, place(tokens, ~r/\d/), Enum.random(@numbers))

  defp replace(tokens, index, token), do: Tuple.to_list(put_elem(tokens, index, token))
  defp place(tokens), do: :rand.uniform(tuple_size(tokens)) - 1

  defp place(tokens, class),
    do: Enum.find(Stream.repeatedly(fn -> place(tokens) end), &(elem(tokens, &1) =~ class))
end
