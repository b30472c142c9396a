defmodule NxShard.MLIR.MutationTest do
  # For a long run: MUTATION_SEED=7 MUTATION_COUNT=100000 mix test test/core/mlir/mutation_test.exs
  use ExUnit.Case, async: true

  alias NxShard.{JaxCase, MLIR}

  @moduletag timeout: :infinity
  @numbers ~w(0 1 2 3 4 8 -1 33 4294967296 99999999999999999999)

  test "a damaged program gives a result or a clean error" do
    :rand.seed(:exsss, String.to_integer(System.get_env("MUTATION_SEED", "1")))
    count = String.to_integer(System.get_env("MUTATION_COUNT", "1500"))

    cases =
      for folder <- JaxCase.folders("corpus") ++ JaxCase.folders("jax"),
          text = JaxCase.text(folder),
          byte_size(text) < 30_000,
          do:
            {List.to_tuple(Enum.concat(Regex.scan(~r/\d+|[a-zA-Z_]+|\s+|./, text))),
             JaxCase.arrays(folder, "in")}

    outcomes =
      for _ <- 1..count do
        {tokens, inputs} = Enum.random(cases)
        tokens |> mutate(:rand.uniform(8)) |> IO.iodata_to_binary() |> outcome(inputs)
      end

    assert %{result: results, error: errors} = Enum.frequencies(outcomes)
    assert results > count / 20 and errors > count / 20
  end

  defp outcome(text, inputs) do
    program = MLIR.parse!(text)

    # Other tests count the runs of the devices with higher ids.
    large? = program.mesh != nil and Nx.Defn.Mesh.size(program.mesh) > 8
    if large?, do: MLIR.explain(program)
    mode = if large?, do: :strip, else: Enum.random([:keep, :strip])
    results = MLIR.run(program, inputs, shardings: mode, timeout: 200, memory_limit: 2 ** 26)
    assert Enum.map(results, &{&1.type, &1.shape}) == program.outputs
    :result
  rescue
    _error in [NxShard.TimeoutError, NxShard.MemoryLimitError] ->
      :error

    error ->
      clean = ~r/\A(line \d+, column \d+: |the text has no|argument \d+ of|the program takes)/

      assert is_struct(error, ArgumentError) and Exception.message(error) =~ clean,
             "#{Exception.format(:error, error, __STACKTRACE__)}\n#{inspect(text, printable_limit: :infinity)}"

      :error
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
