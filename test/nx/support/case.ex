defmodule NxShard.Case do
  @moduledoc "Compares NxShard with `Nx.Defn.Evaluator`, and makes seeded meshes, specs and tensors."

  use ExUnit.CaseTemplate

  alias Nx.Defn.{Composite, Mesh}

  using do
    quote do
      import Nx.Defn
      import NxShard.Case
      import NxShard.NxFeatures

      alias Nx.Defn.Mesh
    end
  end

  @doc "Runs `fun` on both, asserts that they agree, and returns NxShard's result."
  def assert_agrees(fun, args, opts \\ []) do
    {tolerance, opts} = Keyword.pop(opts, :tolerance, 1.0e-5)
    expected = Nx.Defn.jit_apply(fun, Enum.map(args, &on_host/1), compiler: Nx.Defn.Evaluator)
    got = NxShard.jit_apply(fun, args, opts)
    assert_close(got, expected, tolerance, "with #{inspect(opts)}")
    got
  end

  defp on_host(arg) when is_list(arg) or is_function(arg), do: arg
  defp on_host(arg), do: Nx.backend_copy(arg, Nx.BinaryBackend)

  @doc "Integers must be equal. Floats may differ by `tolerance` times the largest of their tensor."
  def assert_close(got, expected, tolerance \\ 1.0e-5, context \\ "") do
    assert Nx.to_template(got) == Nx.to_template(expected),
           "#{inspect(got)}\n#{inspect(expected)}\n#{context}"

    for {a, b} <- Enum.zip(Composite.flatten_list([got]), Composite.flatten_list([expected])) do
      {as, bs} = {numbers(a), numbers(b)}
      scale = bs |> Enum.filter(&is_number/1) |> Enum.reduce(0, &max(abs(&1), &2))

      close? =
        &(&1 == &2 or (is_float(&1) and is_float(&2) and abs(&1 - &2) <= tolerance * scale))

      if wrong = as |> Enum.zip(bs) |> Enum.find_index(fn {x, y} -> not close?.(x, y) end) do
        flunk("""
        element #{wrong} is #{inspect(Enum.at(as, wrong))}, not #{inspect(Enum.at(bs, wrong))} #{context}
        got #{inspect(a, limit: 30)}
        expected #{inspect(b, limit: 30)}
        """)
      end
    end
  end

  @doc "The elements, with both parts of complex ones."
  def numbers(tensor) do
    tensor
    |> Nx.backend_copy(Nx.BinaryBackend)
    |> Nx.to_flat_list()
    |> Enum.flat_map(&if(is_struct(&1, Complex), do: [&1.re, &1.im], else: [&1]))
  end

  def collectives(fun, args, opts) do
    for %{kind: kind, axes: axes} <- NxShard.explain(fun, args, opts).collectives,
        do: {kind, axes}
  end

  def seed(seed), do: :rand.seed(:exsss, seed)

  @doc "Uniform between -1 and 1."
  def random(shape, type \\ :f32) do
    values = for _ <- 1..Tuple.product(shape), do: 2 * :rand.uniform() - 1
    values |> Nx.tensor(type: type) |> Nx.reshape(shape)
  end

  @doc "Has up to three axes, and up to 8 devices or, now and then, 64."
  def random_mesh(most \\ Enum.random([8, 8, 8, 8, 8, 64])) do
    sizes = for _ <- 1..Enum.random(1..3), do: Enum.random([1, 2, 2, 2, 3, 4, 5, 8, most])
    count = Enum.product(sizes)

    if count <= most,
      do:
        Mesh.new(Enum.zip([:x, :y, :z], sizes),
          device_ids: Enum.take_random(0..(most - 1), count)
        ),
      else: random_mesh(most)
  end

  def random_spec(tensor, mesh) do
    rank = Nx.rank(Nx.devectorize(tensor))

    case Enum.random(1..10) do
      1 ->
        :auto

      _ when rank == 0 ->
        :replicated

      _ ->
        mesh.axis_names
        |> Enum.shuffle()
        |> Enum.group_by(fn _ -> Enum.random(0..rank) end)
        |> Map.delete(rank)
    end
  end

  @doc "With `nodes`, the mesh lies on two or four of them."
  def random_options(args, nodes \\ nil) do
    mesh =
      if nodes, do: random_mesh_on(Enum.take(nodes, Enum.random([2, 4]))), else: random_mesh()

    specs = for arg <- args, do: Composite.traverse(arg, &random_spec(Nx.to_tensor(&1), mesh))
    [mesh: mesh, input_shardings: specs]
  end

  defp random_mesh_on(nodes) do
    sizes = for _ <- 1..Enum.random(1..3), do: Enum.random([1, 2, 2, 3, 4, 6])

    if Enum.product(sizes) <= 12 and rem(Enum.product(sizes), length(nodes)) == 0,
      do: %{Mesh.new(Enum.zip([:x, :y, :z], sizes), nodes: nodes) | blocks: random_blocks()},
      else: random_mesh_on(nodes)
  end

  defp random_blocks do
    if Enum.random(1..3) == 1 do
      for size <- [4, 6, 8, 12, 16, 24],
          parts <- 2..4,
          into: %{},
          do: {{size, parts}, Enum.random(for block <- 1..size, rem(size, block) == 0, do: block)}
    end
  end

  @doc "Like `assert_agrees/3`, on `count` random meshes, with random shardings of inputs and outputs."
  def assert_agrees_sharded(fun, args, opts \\ []) do
    expected = Nx.Defn.jit_apply(fun, args, compiler: Nx.Defn.Evaluator)

    for _ <- 1..Keyword.get(opts, :count, 8) do
      options = random_options(args, opts[:nodes])
      outputs = Composite.traverse(expected, &random_spec(&1, options[:mesh]))
      options = Enum.random([options, [output_shardings: outputs] ++ options])
      got = NxShard.jit_apply(fun, args, options)

      assert_close(
        got,
        expected,
        Keyword.get(opts, :tolerance, 1.0e-5),
        "with #{inspect(options)}"
      )
    end
  end
end
