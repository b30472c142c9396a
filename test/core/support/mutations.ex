defmodule NxShard.Mutations do
  @moduledoc false
  # Damages programs at random. Each must then give a result, or an error that says what is wrong.

  import Bitwise
  import ExUnit.Assertions

  alias NxShard.{Exports, JaxCase, MLIR}

  @numbers ~w(0 1 2 3 4 8 -1 33 4294967296 99999999999999999999)

  @clean ~S/\A(line \d+, column \d+: |byte \d+: |this (is|export|JAX export) |the program (has|takes)/ <>
           ~S/|argument \d+ of|NxShard has no element|a tensor (has|cannot))|needs OpenBLAS/

  @doc "Checks `count` damaged programs in that form. The caller seeds `:rand`."
  @spec check(:text | :binary, pos_integer()) :: true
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
    assert MLIR.Types.fits?({:tuple, types}, {:tuple, program.outputs})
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
