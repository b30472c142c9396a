defmodule NxShard.Oracle do
  @moduledoc "Compares with what JAX, NumPy and SciPy computed. `test/fixtures/oracle/generate.py` has their side."

  import ExUnit.Assertions
  import NxShard.Case

  alias Nx.Defn.{Composite, Mesh}

  @buckets 31

  @doc "The f64 results must have the fixture's digests. They then judge each element in f32, on several meshes."
  def assert_as_fixture(name, fun, shapes, tolerance \\ 1.0e-5) do
    args = Enum.with_index(shapes, &tensor/2)
    wide = NxShard.jit_apply(fun, args, mesh: Mesh.new(x: 1))
    results = Composite.flatten_list([wide])
    {expected_shapes, digests} = Enum.unzip(expected(name))
    assert Enum.map(results, &Enum.join(Tuple.to_list(&1.shape), "x")) == expected_shapes

    for {{result, expected}, index} <- Enum.with_index(Enum.zip(results, digests)),
        do: assert_close(Nx.f64(digest(result)), Nx.f64(expected), 1.0e-11, "in result #{index}")

    {args, expected} = {Enum.map(args, &narrow/1), Composite.traverse(wide, &narrow/1)}
    meshes = for mesh <- [nil, Mesh.new(x: 3), Mesh.new(x: 2, y: 2)], do: [mesh: mesh]

    for opts <- [random_options(args) | meshes],
        do: assert_close(NxShard.jit_apply(fun, args, opts), expected, tolerance, inspect(opts))
  end

  # Exact in f32.
  defp tensor(shape, position) do
    for i <- 1..Tuple.product(shape), into: <<>> do
      <<(rem(i * i * 31 + i * 7919 + position * 104_729, 65_521) - 32_760) / 32_768::float-native>>
    end
    |> Nx.from_binary(:f64, backend: NxShard.Backend)
    |> Nx.reshape(shape)
  end

  defp expected(name) do
    for line <- File.stream!("test/fixtures/oracle/expected.txt"),
        [^name, shape | numbers] <- [String.split(line)],
        do: {shape, Enum.map(numbers, &String.to_float/1)}
  end

  defp digest(tensor) do
    numbers = numbers(tensor)
    count = length(numbers)

    numbers
    |> Enum.with_index(&{rem(&2, @buckets), &1 * (1 + div(&2, @buckets) / count)})
    |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
    |> Enum.sort()
    |> Enum.map(&Enum.sum(elem(&1, 1)))
  end

  defp narrow(%{type: {family, bits}} = x) when family in [:f, :c],
    do: Nx.as_type(x, {family, div(bits, 2)})

  defp narrow(integers), do: integers
end
