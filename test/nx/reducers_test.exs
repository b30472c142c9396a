defmodule NxShard.ReducersTest do
  use ExUnit.Case, async: true

  alias Nx.Defn.Mesh

  defp numbers(shape, type) do
    list = for i <- 1..Tuple.product(shape), do: :erlang.phash2(i, 200) - 60
    list |> Nx.tensor(backend: Nx.BinaryBackend) |> Nx.as_type(type) |> Nx.reshape(shape)
  end

  # Returns whether the program has a loop.
  defp check(fun, x) do
    expected = Nx.Defn.jit_apply(fun, [x], compiler: Nx.Defn.Evaluator)
    split = [mesh: Mesh.new(rows: 3), input_shardings: [%{0 => :rows}]]

    for opts <- [[], split] do
      assert Nx.to_binary(NxShard.jit_apply(fun, [x], opts)) == Nx.to_binary(expected)
    end

    NxShard.explain(fun, [x]).program =~ "while"
  end

  test "a reducer that folds a term in by a reduction needs no loop" do
    integers = [
      &Nx.bitwise_xor/2,
      &Nx.bitwise_and(&2, Nx.bitwise_or(&1, 16)),
      &Nx.bitwise_or/2,
      &Nx.add(&2, Nx.multiply(&1, &1)),
      &Nx.multiply(Nx.bitwise_or(&1, 1), &2)
    ]

    any = [
      &Nx.max(Nx.abs(&1), &2),
      &Nx.min/2,
      &Nx.logical_xor(Nx.greater(&1, 9), &2),
      &Nx.logical_and/2,
      &Nx.logical_or/2
    ]

    cases =
      for(reducer <- integers, type <- [:s32, :u64, :u8], do: {reducer, type}) ++
        for reducer <- any, type <- [:f32, :s16], do: {reducer, type}

    for {reducer, type} <- cases, axes <- [[0, 1], [0]] do
      reducer = &Nx.as_type(reducer.(&1, &2), type)

      refute check(
               &Nx.reduce(&1, Nx.tensor(21, type: type), [axes: axes], reducer),
               numbers({130, 3}, type)
             )
    end
  end

  test "a small window of integers is written out term by term" do
    x = numbers({70, 70}, :s32)
    window = &Nx.window_reduce(&1, 5, {2, 2}, fn x, acc -> Nx.bitwise_xor(x, acc) end)
    refute check(window, x)
    refute NxShard.explain(window, [x], mesh: Mesh.new(x: 1)).kernels =~ "reduce"
  end

  test "an imported bitwise reducer is a reduction" do
    x = numbers({300}, :u8)

    for {name, fun} <- [and: &Bitwise.band/2, or: &Bitwise.bor/2, xor: &Bitwise.bxor/2] do
      program =
        NxShard.MLIR.parse!("""
        func.func public @main(%x: tensor<300xui8>) -> tensor<ui8> {
          %c = stablehlo.constant dense<77> : tensor<ui8>
          %0 = stablehlo.reduce(%x init: %c) applies stablehlo.#{name} across dimensions = [0] : (tensor<300xui8>, tensor<ui8>) -> tensor<ui8>
          return %0 : tensor<ui8>
        }
        """)

      [result] = NxShard.jit_apply(program, [x])
      assert Nx.to_number(result) == Enum.reduce(Nx.to_flat_list(x), 77, fun)
      assert NxShard.explain(program, [x]).kernels =~ "reduce"
    end
  end

  test "any other reducer keeps its order" do
    for {reducer, type} <- [
          {&Nx.subtract/2, :s32},
          {&Nx.add(Nx.multiply(&2, 31), &1), :s32},
          {&Nx.bitwise_xor(&2, Nx.add(&1, &2)), :u8},
          {&Nx.max(&1, Nx.subtract(&2, 30)), :f32},
          {&Nx.add(&2, Nx.divide(&1, 7)), :f32}
        ] do
      zero = Nx.tensor(0, type: type)
      assert check(&Nx.reduce(&1, zero, reducer), numbers({20, 9}, type))
      assert check(&Nx.reduce(&1, zero, [axes: [0]], reducer), numbers({150, 3}, type))
      window = &Nx.window_reduce(&1, zero, {2, 3}, [padding: :same], reducer)
      refute check(window, numbers({7, 20}, type))
    end
  end

  test "pooling's gradient goes to the last extreme of each window, or its last NaN" do
    x = Nx.remainder(numbers({6, 12, 12, 16}, :f32), 3)
    x = Nx.select(Nx.equal(Nx.remainder(Nx.iota(x.shape), 37), 0), Nx.Constants.nan(), x)

    for {scatter, sign} <- [{&Nx.window_scatter_max/5, 1}, {&Nx.window_scatter_min/5, -1}],
        {size, stride} <- [{2, 2}, {3, 2}, {4, 4}, {7, 1}, {9, 2}],
        opts <- [[], [mesh: Mesh.new(rows: 3), input_shardings: [%{1 => :rows}]]] do
      count = div(12 - size, stride) + 1
      elements = x |> Nx.to_flat_list() |> List.to_tuple()

      rank =
        &if(elem(elements, &1) == :nan,
          do: {1, 0, &1},
          else: {0, sign * round(elem(elements, &1)), &1}
        )

      wins =
        Enum.frequencies(
          for image <- 0..5, i <- 0..(count - 1), j <- 0..(count - 1), channel <- 0..15 do
            corner = ((image * 12 + i * stride) * 12 + j * stride) * 16 + channel

            window =
              for di <- 0..(size - 1), dj <- 0..(size - 1), do: corner + (di * 12 + dj) * 16

            Enum.max_by(window, rank)
          end
        )

      fun = fn x ->
        ones = Nx.broadcast(1.0, {6, count, count, 16})
        scatter.(x, ones, 0, {1, size, size, 1}, strides: [1, stride, stride, 1])
      end

      assert Nx.to_flat_list(NxShard.jit_apply(fun, [x], opts)) ==
               for(at <- 0..(Nx.size(x) - 1), do: Map.get(wins, at, 0) / 1)
    end
  end

  test "pooling's gradient never goes to padding, also where that ties" do
    x = Nx.broadcast(Nx.Constants.neg_infinity(), {2, 4, 4})
    ones = Nx.broadcast(1, {2, 2, 2})
    opts = [strides: [1, 2, 2], padding: [{0, 0}, {0, 1}, {0, 1}]]
    got = NxShard.jit_apply(&Nx.window_scatter_max(&1, &2, 0, {1, 3, 3}, opts), [x, ones])
    image = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]]
    assert Nx.to_list(got) == [image, image]
  end

  test "the gradient of large windows that overlap is a small program, which keeps a batch split" do
    x = Nx.iota({2, 40, 40}, type: :f32)
    opts = [padding: [{0, 0}, {31, 0}, {-1, 2}]]
    fun = &Nx.window_scatter_max(&1, Nx.broadcast(1, {2, 42, 12}), 0, {1, 30, 30}, opts)
    split = [mesh: Mesh.new(rows: 2), input_shardings: [%{0 => :rows}]]
    row = List.duplicate(0, 30) ++ List.duplicate(1, 9) ++ [3]

    assert Nx.to_list(NxShard.jit_apply(fun, [x], split)) ==
             List.duplicate(List.duplicate(row, 40), 2)

    plan = NxShard.explain(fun, [x], split)
    assert plan.collectives == []
    assert length(String.split(plan.kernels, "\n")) < 100
  end

  test "the gradient of a depthwise convolution's weights is a fused sum" do
    for {shape, layout} <- [{{3, 4, 9, 20}, [0, 1, 2, 3]}, {{3, 6, 7, 16}, [0, 3, 1, 2]}] do
      channels = elem(shape, Enum.at(layout, 1))
      opts = [feature_group_size: channels, input_permutation: layout, output_permutation: layout]

      gradient = fn x ->
        Nx.Defn.grad(
          Nx.broadcast(1.0, {channels, 1, 3, 3}),
          &Nx.sum(Nx.pow(Nx.conv(x, &1, opts), 2))
        )
      end

      x = Nx.remainder(numbers(shape, :f32), 5)
      check(gradient, x)
      assert NxShard.explain(gradient, [x]).kernels =~ ~r/reduce [^:]* multiply:/
    end
  end

  test "pooling agrees when it is written out, separated or transposed" do
    zeros = Nx.broadcast(Nx.tensor(-0.0, backend: Nx.BinaryBackend), {1, 66, 66})

    for {pool, x, window, opts} <- [
          {&Nx.window_sum/3, numbers({2, 50, 50}, :f32), {1, 3, 3}, []},
          {&Nx.window_sum/3, zeros, {1, 2, 2}, []},
          {&Nx.window_sum/3, numbers({3, 96, 64}, :f64), {1, 2, 2}, strides: [1, 2, 2]},
          {&Nx.window_sum/3, numbers({3, 13, 14}, :f32), {1, 9, 10}, padding: :same},
          {&Nx.window_product/3, numbers({3, 9, 9}, :s32), {1, 5, 5}, []},
          {&Nx.window_max/3, numbers({4, 15, 16}, :bf16), {3, 5, 4},
           padding: :same, strides: [1, 2, 1]},
          {&Nx.window_min/3, numbers({3, 16, 16}, :u8), {1, 5, 6}, window_dilations: [1, 2, 1]},
          {&Nx.window_reduce(&1, 1, &2, &3, fn a, b -> Nx.subtract(a, b) end),
           numbers({3, 6, 7}, :s32), {2, 2, 3}, []}
        ],
        axes <- [[0, 1, 2], [2, 0, 1]] do
      stored =
        Nx.transpose(x, axes: Enum.map(0..2, fn dim -> Enum.find_index(axes, &(&1 == dim)) end))

      check(&pool.(Nx.transpose(&1, axes: axes), window, opts), stored)
    end
  end
end
