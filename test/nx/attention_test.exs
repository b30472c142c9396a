defmodule NxShard.AttentionTest do
  use NxShard.Case, async: true

  import NxShard.AttentionForms

  setup do: seed(1) && :ok

  # The first sequence is padded on the left, so some of its queries see no key.
  defp inputs(queries, keys, type \\ :f32) do
    padding = Nx.greater_equal(Nx.iota({2, keys}, axis: 1), Nx.tensor([[3], [0]]))
    shapes = [{2, queries, 3, 4}, {2, keys, 3, 4}, {2, keys, 3, 5}]
    Enum.map(shapes, &random(&1, type)) ++ [Nx.as_type(padding, :s32)]
  end

  defp kernels(fun, args, opts \\ []), do: NxShard.explain(fun, args, opts).kernels
  defp fused?(fun, args, opts \\ []), do: kernels(fun, args, opts) =~ "attention"

  # Weights that are returned must be computed.
  defp unfused(adjust, [q, k, v, padding]) do
    fun = fn q, k, v, padding ->
      weights = q |> scores(k) |> adjust.(Nx.reshape(padding, {2, 1, 1, :auto})) |> softmax()
      {weigh(weights, v), weights}
    end

    refute fused?(fun, [q, k, v, padding])
    elem(NxShard.jit_apply(fun, [q, k, v, padding]), 0)
  end

  for {name, _adjust} <- linear() ++ dense() do
    test "the #{name} form is fused, and gives the unfused result on any mesh" do
      adjust = (linear() ++ dense())[unquote(name)]

      for {queries, keys} <- [{70, 70}, {1, 200}, {9, 7}] do
        args = inputs(queries, keys)
        expected = unfused(adjust, args)

        for opts <- [[], random_options(args), random_options(args)] do
          assert fused?(attention(adjust), args, opts)
          assert_close(NxShard.jit_apply(attention(adjust), args, opts), expected)
        end
      end
    end
  end

  test "memory is linear in the length" do
    vectors = Nx.template({1, 8192, 12, 64}, :f32)
    args = [vectors, vectors, vectors, Nx.template({1, 8192}, :s32)]

    for {name, adjust} <- linear() do
      plan = NxShard.explain(attention(adjust), args, mesh: Mesh.new(cores: 2))
      assert plan.peak_bytes < 4.2 * Nx.byte_size(vectors), "#{name}"
    end
  end

  test "a softmax may be written in several ways" do
    unshifted = &Nx.divide(Nx.exp(&1), Nx.sum(Nx.exp(&1), axes: [-1], keep_axes: true))
    turned = &(&1 |> Nx.transpose() |> softmax(0) |> Nx.transpose())

    for softmax <- [&softmax_as_axon/1, unshifted, turned] do
      fun = attention(linear()[:window], softmax)
      assert fused?(fun, inputs(6, 6))
      assert_agrees_sharded(fun, inputs(6, 6), count: 3)
    end
  end

  test "the products may have any layout, and their operands a scale" do
    matrices = fn q, k, v ->
      q |> Nx.multiply(0.5) |> Nx.dot(Nx.divide(k, 3)) |> softmax() |> Nx.dot(v)
    end

    by_columns = fn q, k, v -> Nx.dot(v, [0], softmax(Nx.dot(k, [0], q, [1]), 0), [0]) end

    grouped = fn q, k, v ->
      weights = softmax(Nx.dot(q, [3], [0], k, [2], [0]))
      Nx.dot(weights, [3], [0], v, [1], [0])
    end

    for {fun, shapes} <- [
          {matrices, [{7, 4}, {4, 9}, {9, 3}]},
          {matrices, [{4}, {4, 9}, {9, 3}]},
          {by_columns, [{7, 4}, {4, 9}, {9, 3}]},
          {grouped, [{2, 3, 7, 4}, {2, 9, 4}, {2, 9, 5}]}
        ] do
      args = Enum.map(shapes, &random/1)
      assert fused?(fun, args)
      assert_agrees_sharded(fun, args, count: 4)
    end
  end

  test "what only looks like attention keeps its result" do
    same = fn s, _padding -> s end

    for fun <- [
          attention(same, &softmax(&1, 2)),
          attention(same, &Nx.multiply(softmax(&1), 2)),
          attention(same, &Nx.divide(Nx.exp(&1), Nx.sum(&1, axes: [-1], keep_axes: true))),
          attention(
            same,
            &Nx.divide(Nx.exp(&1), Nx.sum(Nx.exp(&1), axes: [-1]) |> Nx.new_axis(2))
          ),
          attention(fn s, _padding -> Nx.tanh(s) end),
          attention(fn s, padding -> Nx.multiply(s, padding) end)
        ] do
      refute fused?(fun, inputs(6, 6))
      assert_agrees(fun, inputs(6, 6), tolerance: 1.0e-4)
    end

    refute fused?(attention(same), inputs(6, 6, :f64))
  end

  test "a gradient keeps the weights" do
    fun = fn q, k, v, padding ->
      Nx.Defn.value_and_grad({q, k, v}, fn {q, k, v} ->
        Nx.sum(Nx.sin(attention(&as_bumblebee/2).(q, k, v, padding)))
      end)
    end

    refute fused?(fun, inputs(2, 6))
    assert_agrees(fun, inputs(2, 6))
  end

  test "a query that sees no key gets the mean, or NaN if masked with -inf" do
    for type <- [:f32, :bf16, :f16] do
      [_q, _k, v, _padding] = args = inputs(8, 8, type)
      scale = Nx.tensor(2, type: type)
      fun = attention(&as_bumblebee(Nx.multiply(&1, scale), &2))
      mean = Nx.mean(Nx.as_type(v[0], :f32), axes: [0])
      assert_close(Nx.as_type(NxShard.jit_apply(fun, args)[0][0], :f32), mean, 0.005)
    end

    fun = attention(&Nx.add(&1, Nx.select(Nx.multiply(&2, 0), 0, Nx.Constants.neg_infinity())))
    assert fun |> NxShard.jit_apply(inputs(8, 8)) |> numbers() |> Enum.uniq() == [:nan]
  end

  test "in f32, the lowest number of f16 leaves a masked score its weight" do
    adjust = &Nx.add(&1, Nx.select(Nx.multiply(&2, 0), 0, -65_504.0))
    args = inputs(8, 8)
    assert fused?(attention(adjust), args)
    assert_close(NxShard.jit_apply(attention(adjust), args), unfused(adjust, args), 0.01)
  end

  for type <- [:f32, :bf16, :f16] do
    test "a cache of #{type} is read in place, as far as it is used" do
      [q, k, _v, _padding] = inputs(1, 300, unquote(type))
      unused = Nx.greater_equal(Nx.iota(k.shape, axis: 1), 4)
      poisoned = Nx.select(unused, Nx.Constants.nan(unquote(type)), k)
      got = NxShard.jit_apply(&decode/3, [q, poisoned, k])
      short = Enum.map([q, k[[.., 0..3]], k[[.., 0..3]]], &Nx.as_type(&1, :f32))
      expected = Nx.Defn.jit_apply(&decode/3, short, compiler: Nx.Defn.Evaluator)

      assert_close(
        Nx.as_type(got, :f32),
        expected,
        if(unquote(type) == :f32, do: 1.0e-5, else: 0.02)
      )

      [_before, loop] = String.split(kernels(&decode/3, [q, k, k]), "loop\n")

      whole =
        for line <- String.split(loop, "\n"),
            line =~ ~r/^\w+ [\dx\/]*300/,
            do: hd(String.split(line))

      assert whole == ~w(scatter scatter attention)
    end
  end

  defn decode(q, keys, values) do
    {q, _keys, _values, _position} =
      while {q, keys, values, position = 2}, position < 4 do
        keys = Nx.put_slice(keys, [0, position, 0, 0], q)
        values = Nx.put_slice(values, [0, position, 0, 0], -q)
        {attend(q, keys, values, position), keys, values, position + 1}
      end

    q
  end

  deftransformp attend(q, keys, values, position) do
    seen = Nx.less_equal(Nx.iota({Nx.axis_size(keys, 1)}), position)
    bias = Nx.select(seen, Nx.tensor(0, type: q.type), Nx.Constants.min_finite(q.type))
    q |> scores(keys) |> Nx.add(bias) |> softmax_as_axon() |> weigh(values)
  end

  test "grouped heads read their keys and values where they are" do
    repeat = fn x, axis ->
      grouped = x |> Nx.new_axis(axis) |> Nx.broadcast(Tuple.insert_at(x.shape, axis, 3))
      Nx.reshape(grouped, put_elem(x.shape, 2, 6))
    end

    for axis <- [2, 3], {type, tolerance} <- [f32: 1.0e-5, bf16: 0.05] do
      adjust = &Nx.multiply(Nx.select(Nx.broadcast(&2, &1), &1, -100), Nx.iota({6, 1, 1}))
      fun = &attention(adjust).(&1, repeat.(&2, axis), repeat.(&3, axis), &4)
      vectors = for shape <- [{2, 1, 6, 4}, {2, 37, 2, 4}, {2, 37, 2, 5}], do: random(shape, type)
      args = vectors ++ [List.last(inputs(1, 37))]
      assert kernels(fun, args) =~ ~r/^attention .* input1 input2 /m
      assert_agrees_sharded(fun, args, count: 3, tolerance: tolerance)
    end
  end

  test "few queries divide their keys among the devices" do
    {fun, args, opts} = {attention(&as_bumblebee/2), inputs(1, 500), [mesh: Mesh.new(cores: 4)]}
    assert kernels(fun, args, opts) =~ ~r/attention \S+x4\/4x.*merge/s
    assert_close(NxShard.jit_apply(fun, args, opts), unfused(&as_bumblebee/2, args))
  end

  test "it is fused in a manual region" do
    {fun, args} = {attention(&as_bumblebee/2), inputs(20, 20)}
    {heads, batch} = {%{0 => :data, 2 => :model}, %{0 => :data}}

    mapped =
      NxShard.shard_map(fun, Mesh.new(data: 2, model: 3), [heads, heads, heads, batch], heads)

    assert fused?(mapped, args)
    assert_close(apply(mapped, args), unfused(&as_bumblebee/2, args))
  end
end
