defmodule NxShard.RandomOps do
  @moduledoc """
  Draws one Nx operation with random arguments.

  `draw/2` gets the first operand, and returns the shapes of any further ones and a function of all
  of them. It may be invalid for that operand; the caller finds out by trying.
  """

  import Nx.Defn

  @types for(family <- [:s, :u], bits <- [2, 4, 8, 16, 32, 64], do: {family, bits}) ++
           [f: 8, f8_e4m3fn: 8, f: 16, bf: 16, f: 32, f: 64, c: 64, c: 128]

  @unary ~w(negate sign abs floor ceil round is_nan is_infinity bitwise_not population_count
            count_leading_zeros conjugate real imag logical_not)a
  @transcendental ~w(exp expm1 log log1p sigmoid sin cos tan sinh cosh tanh asin acos atan asinh
                     acosh atanh sqrt rsqrt cbrt erf erfc erf_inv)a
  @binary ~w(add subtract multiply divide pow remainder quotient atan2 min max bitwise_and
             bitwise_or bitwise_xor left_shift right_shift equal not_equal less less_equal greater
             greater_equal logical_and logical_or logical_xor)a
  @reductions ~w(sum product all any reduce_max reduce_min)a
  @cumulative ~w(cumulative_sum cumulative_product cumulative_min cumulative_max)a
  @pools ~w(window_sum window_product window_max window_min)a
  @others ~w(as_type bitcast select clip iota eye reshape squeeze transpose reverse broadcast pad
             slice dynamic_slice put_slice concatenate stack take take_along_axis gather indexed_add
             indexed_put argmax argmin sort argsort top_k dot conv reduce window_reduce
             window_scatter_max window_scatter_min fft ifft while cond vectorized)a

  def types, do: @types

  @doc "The ops whose result may look whole on one side and be an ulp off on the other."
  def rounding, do: @transcendental ++ [:fft, :ifft, :atan2, :pow, :divide, :abs]

  def names,
    do: @unary ++ @transcendental ++ @binary ++ @reductions ++ @cumulative ++ @pools ++ @others

  @doc "Structural ops are drawn more often, as they are where shardings change."
  def random_name do
    Enum.random(
      Enum.random([
        @unary,
        @transcendental,
        @binary,
        @binary,
        @reductions,
        @cumulative ++ @pools,
        @others,
        @others,
        @others,
        @others
      ])
    )
  end

  def random_type,
    do: Enum.random(Enum.random([@types, [f: 32, s: 32], [f: 32, f: 64, s: 64, u: 8]]))

  def random_shape(rank \\ Enum.random([0, 1, 1, 2, 2, 2, 3, 3, 4])) do
    sizes = for _ <- 1..rank//1, do: Enum.random([1, 1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 12, 67])
    if Enum.product(sizes) <= 600, do: List.to_tuple(sizes), else: random_shape(rank)
  end

  @doc "Large enough for the JIT, tiled groups, microkernels, vector sorts and steps that devices share."
  def large_shape do
    sizes =
      for _ <- 1..Enum.random(1..4),
          do: Enum.random([1, 2, 3, 7, 16, 32, 33, 64, 131, 256, 1025, 40_001])

    cond do
      :rand.uniform(200) == 1 -> {Enum.random(1..3), 32, Enum.random(8..20), Enum.random(8..20)}
      Enum.product(sizes) in 2048..140_000 -> List.to_tuple(sizes)
      true -> large_shape()
    end
  end

  def draw(op, _x) when op in @unary, do: {[], &apply(Nx, op, [&1])}

  # This stays off the branch cuts, where Complex ignores the sign of zero.
  def draw(op, %{type: {:c, _}}) when op in @transcendental do
    {[], &apply(Nx, op, [Nx.add(Nx.divide(&1, 4), Complex.new(0.125, 0.125))])}
  end

  def draw(op, _x) when op in @transcendental do
    divisor = Enum.random([1, 8])
    {[], &apply(Nx, op, [Nx.divide(&1, divisor)])}
  end

  def draw(op, x) when op in @binary do
    if coin(),
      do: {[broadcastable(x)], &apply(Nx, op, [&1, &2])},
      else: {[broadcastable(x)], &apply(Nx, op, [&2, &1])}
  end

  def draw(op, x) when op in @reductions,
    do: with_options(op, axes: some_axes(x), keep_axes: coin())

  def draw(op, x) when op in @cumulative, do: with_options(op, axis: axis(x), reverse: coin())

  def draw(op, x) when op in @pools do
    {window, opts} = window(x)
    {[], &apply(Nx, op, [&1, window, opts])}
  end

  def draw(:as_type, _x) do
    type = random_type()
    {[], &Nx.as_type(&1, type)}
  end

  def draw(:bitcast, %{type: {_, bits}}) do
    type = {Enum.random([:s, :u]), bits}
    # Which zero a maximum picks is not specified.
    {[], &Nx.bitcast(Nx.select(Nx.equal(&1, 0), Nx.tensor(0, type: &1.type), &1), type)}
  end

  def draw(:select, x), do: {[broadcastable(x), broadcastable(x)], &Nx.select/3}
  def draw(:clip, _x), do: {[{}, {}], &Nx.clip/3}

  def draw(:iota, x) do
    opts = [
      axis: Enum.random([nil, axis(x)]),
      type: Enum.random(s: 32, u: 8, s: 4, f: 32, f: 64, c: 64)
    ]

    {[], &Nx.add(&1, Nx.iota(Nx.shape(&1), opts))}
  end

  def draw(:eye, _x), do: {[], &Nx.multiply(&1, Nx.eye(Nx.shape(&1)))}

  def draw(:reshape, x) do
    shape = x |> Nx.size() |> factorize() |> Enum.shuffle() |> List.to_tuple()
    {[], &Nx.reshape(&1, shape)}
  end

  def draw(:squeeze, _x), do: {[], &Nx.squeeze/1}
  def draw(:transpose, x), do: with_options(:transpose, axes: Enum.shuffle(Nx.axes(x)))
  def draw(:reverse, x), do: with_options(:reverse, axes: some_axes(x))

  def draw(:broadcast, x) do
    at = Enum.random(0..Nx.rank(x))
    shape = Tuple.insert_at(x.shape, at, Enum.random(1..4))
    # Nx merges some broadcasts of broadcasts wrongly, unless something stands between them.
    {[], &Nx.broadcast(Nx.Defn.Kernel.stop_grad(&1), shape, axes: Nx.axes(shape) -- [at])}
  end

  def draw(:pad, x) do
    config =
      per_axis(x, fn _ ->
        if coin(),
          do: {0, 0, 0},
          else: {Enum.random(-1..2), Enum.random(-1..2), Enum.random(0..2)}
      end)

    {[{}], &Nx.pad(&1, &2, config)}
  end

  def draw(:slice, x) do
    {starts, lengths, strides} =
      {per_axis(x, &Enum.random(0..&1)), lengths(x),
       per_axis(x, fn _ -> Enum.random([1, 1, 2, 3]) end)}

    {[], &Nx.slice(&1, starts, lengths, strides: strides)}
  end

  def draw(:dynamic_slice, x) do
    lengths = lengths(x)
    {[{Nx.rank(x)}], &Nx.slice(&1, starts(&2), lengths)}
  end

  def draw(:put_slice, x),
    do: {[{Nx.rank(x)}, List.to_tuple(lengths(x))], &Nx.put_slice(&1, starts(&2), &3)}

  def draw(:concatenate, x) do
    axis = axis(x)
    {[put_elem(x.shape, axis, Enum.random(1..5))], &Nx.concatenate([&1, &2, &1], axis: axis)}
  end

  def draw(:stack, x) do
    axis = Enum.random(0..Nx.rank(x))
    {[x.shape], &Nx.stack([&1, &2], axis: axis)}
  end

  def draw(:take, x) do
    axis = axis(x)
    {[random_shape(Enum.random(0..2))], &Nx.take(&1, within(&2, elem(x.shape, axis)), axis: axis)}
  end

  def draw(:take_along_axis, x) do
    axis = axis(x)

    {[put_elem(x.shape, axis, Enum.random(1..4))],
     &Nx.take_along_axis(&1, within(&2, elem(x.shape, axis)), axis: axis)}
  end

  def draw(op, x) when op in [:gather, :indexed_add, :indexed_put] do
    {axes, rows} = {some_axes(x), Enum.random(1..6)}
    sizes = Enum.map(axes, &elem(x.shape, &1))
    rest = Enum.map(Nx.axes(x) -- axes, &elem(x.shape, &1))

    if op == :gather,
      do: {[{rows, length(axes)}], &Nx.gather(&1, within(&2, sizes), axes: axes)},
      else:
        {[{rows, length(axes)}, List.to_tuple([rows | rest])],
         &apply(Nx, op, [&1, within(&2, sizes), &3, [axes: axes]])}
  end

  def draw(op, x) when op in [:argmax, :argmin] do
    with_options(op,
      axis: Enum.random([nil, axis(x), axis(x)]),
      tie_break: Enum.random([:low, :high])
    )
  end

  def draw(op, x) when op in [:sort, :argsort] do
    with_options(op, axis: axis(x), direction: Enum.random([:asc, :desc]), stable: true)
  end

  def draw(:top_k, x) do
    {k, which} = {Enum.random(1..Nx.axis_size(x, -1)), Enum.random(0..1)}
    {[], &elem(Nx.top_k(&1, k: k), which)}
  end

  def draw(:dot, x) do
    batch = Enum.take(Nx.axes(x), Enum.random([0, 0, 1, 2]))
    contracted = Enum.take_random(Nx.axes(x) -- batch, Enum.random([0, 1, 1, 1, 2]))

    free =
      for _ <- 1..Enum.random(0..2)//1,
          do: {:free, Enum.random([1, 2, 3, 5, 8, min(div(Nx.size(x), 64) + 1, 70)])}

    dims = batch ++ Enum.shuffle(contracted ++ free)
    shape = for dim <- dims, do: if(is_integer(dim), do: elem(x.shape, dim), else: elem(dim, 1))
    theirs = for dim <- contracted, do: Enum.find_index(dims, &(&1 == dim))
    {[List.to_tuple(shape)], &Nx.dot(&1, contracted, batch, &2, theirs, batch)}
  end

  # This goes by Winograd's method, which is exact for whole numbers.
  def draw(:conv, %{shape: {_images, 32, rows, _columns}}) when rows >= 8,
    do: {[{16, 32, 3, 3}], &Nx.conv(&1, &2, padding: :same)}

  def draw(:conv, x) do
    [batch, feature | spatial] = input = Enum.shuffle(Nx.axes(x))
    each = &Enum.map(spatial, fn _ -> &1.() end)
    {grouped, key} = Enum.random([{batch, :batch_group_size}, {feature, :feature_group_size}])
    groups = Enum.random(factorize(elem(x.shape, grouped)))
    features = div(elem(x.shape, feature), if(grouped == feature, do: groups, else: 1))
    sizes = [groups * Enum.random(1..2), features | each.(fn -> Enum.random(1..3) end)]
    kernel = Enum.shuffle(input)
    shape = kernel |> Enum.zip(sizes) |> Enum.sort() |> Enum.map(&elem(&1, 1)) |> List.to_tuple()

    opts = [
      {key, groups},
      strides: each.(fn -> Enum.random(1..2) end),
      padding:
        Enum.random([:valid, :same, each.(fn -> {Enum.random(-1..2), Enum.random(0..2)} end)]),
      input_dilation: each.(fn -> Enum.random([1, 1, 2]) end),
      kernel_dilation: each.(fn -> Enum.random([1, 1, 2]) end),
      input_permutation: input,
      kernel_permutation: kernel,
      output_permutation: Enum.shuffle(input)
    ]

    {[shape], &Nx.conv(&1, &2, opts)}
  end

  def draw(:reduce, x) do
    {opts, reducer} = {[axes: some_axes(x), keep_axes: coin()], reducer()}
    {[{}], &Nx.reduce(&1, &2, opts, reducer)}
  end

  def draw(:window_reduce, x) do
    {{window, opts}, reducer} = {window(x), reducer()}

    {[],
     &Nx.window_reduce(&1, Nx.tensor(1, type: &1.type), window, opts, fn a, b ->
       Nx.as_type(reducer.(a, b), &1.type)
     end)}
  end

  def draw(op, x) when op in [:window_scatter_max, :window_scatter_min] do
    {window, opts} = window(x)
    opts = Keyword.delete(opts, :window_dilations)

    # BinaryBackend pads with the initial value, so that must lose. oracle_test.exs lets it compete.
    lead = if op == :window_scatter_max, do: 100, else: -100
    ahead = if opts[:padding] == :valid, do: & &1, else: &Nx.add(Nx.as_type(&1, :s32), lead)

    {[Nx.window_max(x, window, opts).shape],
     fn x, source ->
       %{type: type} = x = ahead.(x)
       apply(Nx, op, [x, Nx.as_type(source, type), Nx.tensor(1, type: type), window, opts])
     end}
  end

  # BinaryBackend scrambles the result for an earlier axis. fft_test.exs covers those.
  def draw(op, x) when op in [:fft, :ifft],
    do: with_options(op, axis: max(axis(x), Nx.rank(x) - 2), length: Enum.random(1..9))

  def draw(:while, x) do
    {count, axis} = {Enum.random(0..3), axis(x)}
    {[x.shape], &looped(&1, Nx.as_type(&2, &1.type), count: count, axis: axis)}
  end

  def draw(:cond, x), do: {[x.shape, {}], &branched/3}

  def draw(:vectorized, _x) do
    {[],
     &(&1
       |> Nx.vectorize(:row)
       |> Nx.reverse()
       |> Nx.reduce_max()
       |> Nx.devectorize(keep_names: false))}
  end

  defnp looped(x, y, opts) do
    {a, _b, _y, _i} =
      while {a = x, b = y, y, i = 0}, i < opts[:count] do
        {Nx.reverse(b, axes: [opts[:axis]]), a + y, y, i + 1}
      end

    a
  end

  defnp branched(x, y, choice) do
    cond do
      choice > 1 -> x - y
      choice == 0 -> Nx.reverse(y)
      true -> x
    end
  end

  defnp stepwise(x, total), do: if(x > total, do: x, else: total - x)

  defp reducer,
    do:
      Enum.random([&Nx.add/2, &Nx.max/2, &Nx.subtract/2, &Nx.max(Nx.negate(&2), &1), &stepwise/2])

  defp with_options(op, opts), do: {[], &apply(Nx, op, [&1, opts])}
  defp coin, do: Enum.random([true, false])
  defp axis(x), do: Enum.random(Nx.axes(x))
  defp some_axes(x), do: x |> Nx.axes() |> Enum.take_random(Enum.random(1..3)) |> Enum.sort()
  defp per_axis(x, fun), do: x.shape |> Tuple.to_list() |> Enum.map(fun)
  defp lengths(x), do: per_axis(x, &Enum.random([&1, Enum.random(1..&1)]))
  defp starts(row), do: for(i <- 0..(Nx.size(row) - 1), do: Nx.as_type(row, :s32)[i])

  defp within(indices, sizes) do
    indices |> Nx.as_type(:s64) |> Nx.bitwise_and(1023) |> Nx.remainder(Nx.tensor(sizes))
  end

  defp broadcastable(x) do
    x
    |> per_axis(&Enum.random([&1, &1, &1, 1]))
    |> Enum.drop(Enum.random([0, 0, 0, 1, 9]))
    |> List.to_tuple()
  end

  defp window(x) do
    one_or = &per_axis(x, fn _ -> Enum.random([1, &1]) end)

    padding =
      Enum.random([
        :valid,
        :same,
        per_axis(x, fn _ -> {Enum.random(0..1), Enum.random(0..2)} end)
      ])

    {x |> per_axis(&Enum.random(1..min(&1, 3))) |> List.to_tuple(),
     strides: one_or.(Enum.random(2..3)),
     window_dilations: one_or.(Enum.random(1..2)),
     padding: padding}
  end

  defp factorize(1), do: [1]

  defp factorize(size) do
    factor = Enum.random(for(d <- 1..size, rem(size, d) == 0, do: d))
    if factor == size, do: [size], else: [factor | factorize(div(size, factor))]
  end
end
