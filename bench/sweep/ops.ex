defmodule Bench.Sweep.Ops do
  @moduledoc """
  Every operation of Nx, as a function of two matrices of one shape and type.

  An op has the families of types that it takes, and the arithmetic that a good vector
  implementation needs for a matrix of `{rows, columns}`. An op that works along an axis appears once
  for each, with the axis after a colon.
  """

  @type t :: %{
          name: String.t(),
          families: [:integer | :float | :complex],
          flops: (Nx.shape() -> number()),
          fun: (Nx.t(), Nx.t() -> Nx.Container.t())
        }

  @any [:integer, :float, :complex]
  @real [:integer, :float]
  @inexact [:float, :complex]

  # A range reduction and a polynomial.
  @function 40
  # Without a divider as wide as the multipliers.
  @division 20

  @unary [
    {~w(abs negate real imag conjugate)a, @any, 1},
    {~w(sign is_nan is_infinity logical_not)a, @real, 1},
    {~w(ceil floor round)a, [:float], 1},
    {~w(bitwise_not count_leading_zeros population_count)a, [:integer], 4},
    {~w(sqrt rsqrt)a, @inexact, @division},
    {~w(exp expm1 log log1p sigmoid cos sin tan cosh sinh tanh acos asin atan acosh asinh atanh)a,
     @inexact, @function},
    {~w(cbrt erf erfc erf_inv)a, [:float], @function},
    {[:phase], [:complex], @function}
  ]

  @binary [
    {~w(add subtract multiply equal not_equal)a, @any, 1},
    {~w(min max greater less greater_equal less_equal)a, @real, 1},
    {~w(logical_and logical_or logical_xor all_close)a, @real, 1},
    {~w(bitwise_and bitwise_or bitwise_xor left_shift right_shift)a, [:integer], 1},
    {[:divide], @inexact, @division},
    {[:quotient], [:integer], @division},
    {[:remainder], @real, @division},
    {[:pow], @any, 2 * @function},
    {[:atan2], [:float], @function}
  ]

  @reductions [sum: @any, product: @any, reduce_max: @real, reduce_min: @real] ++
                [all: @real, any: @real]
  @scans [cumulative_sum: @any, cumulative_product: @any] ++
           [cumulative_max: @real, cumulative_min: @real, argmax: @real, argmin: @real]
  @windows ~w(window_sum window_product window_max window_min)a

  @spec all() :: [t()]
  def all do
    Enum.concat([elementwise(), moves(), along(0), along(1), whole(), windows(), products()])
  end

  @doc "Ops of square matrices. A batch of them has the shape `{count, side, side}`."
  @spec factorisations() :: [t()]
  def factorisations do
    for {name, cubes, fun} <- [
          {:cholesky, 1 / 3, fn x, _y -> Nx.LinAlg.cholesky(definite(x)) end},
          {:lu, 2 / 3, fn x, _y -> Nx.LinAlg.lu(x) end},
          {:qr, 8 / 3, fn x, _y -> Nx.LinAlg.qr(x) end},
          {:determinant, 2 / 3, fn x, _y -> Nx.LinAlg.determinant(x) end},
          {:solve, 8 / 3, &Nx.LinAlg.solve(definite(&1), &2)},
          {:triangular_solve, 1, &Nx.LinAlg.triangular_solve(definite(&1), &2)},
          {:eigh, 9, fn x, _y -> Nx.LinAlg.eigh(definite(x)) end},
          {:svd, 21, fn x, _y -> Nx.LinAlg.svd(x) end},
          {:batched_dot, 2, &Nx.dot(&1, [2], [0], &2, [1], [0])}
        ],
        do: op(name, [:float], &(cubes * Nx.size(&1) * elem(&1, 2)), fun)
  end

  @doc "Ops with a size of their own, each as a series in which that size grows."
  @spec growing() :: [[t()]]
  def growing do
    [
      for(k <- [1, 2, 8, 16, 32, 40, 41, 64, 128, 129, 256], do: top_k(k)),
      for(side <- 2..8, do: window(:window_max, side)),
      for(side <- 2..8, do: window(:window_sum, side)),
      for(side <- 1..9, do: conv(side)),
      for(rows <- [1, 2, 3, 4, 6, 8, 12, 13, 16, 24, 32, 48], do: dot(rows))
    ]
  end

  defp elementwise do
    unary =
      for {names, families, flops} <- @unary,
          name <- names,
          do: op(name, families, flops, fn x, _y -> apply(Nx, name, [x]) end)

    binary =
      for {names, families, flops} <- @binary,
          name <- names,
          do: op(name, families, flops, &apply(Nx, name, [&1, &2]))

    unary ++
      binary ++
      [
        op(:select, @real, 2, &Nx.select(Nx.greater(&1, &2), &1, &2)),
        op(:clip, @real, 2, fn x, _y -> Nx.clip(x, 1, 5) end),
        op("quotient:constant", [:integer], 4, fn x, _y -> Nx.quotient(x, 7) end),
        op("pow:constant", @any, 2, fn x, _y -> Nx.pow(x, 3) end),
        op("as_type:f32", @real, 1, fn x, _y -> Nx.as_type(x, :f32) end),
        op("as_type:u8", @real, 1, fn x, _y -> Nx.as_type(x, :u8) end),
        op(:bitcast, @real, 0, fn x, _y -> Nx.bitcast(x, {:s, elem(x.type, 1)}) end)
      ]
  end

  defp moves do
    for {name, fun} <- [
          iota: fn x, _y -> Nx.iota(x.shape, type: x.type) end,
          eye: fn x, _y -> Nx.eye(x.shape, type: x.type) end,
          reshape: fn x, _y -> Nx.flatten(x) end,
          squeeze: fn x, _y -> x |> Nx.new_axis(0) |> Nx.squeeze() end,
          transpose: fn x, _y -> Nx.transpose(x) end,
          pad: fn x, _y -> Nx.pad(x, 0, [{1, 1, 0}, {1, 1, 0}]) end,
          "pad:interior": fn x, _y -> Nx.pad(x, 0, [{0, 0, 0}, {0, 0, 1}]) end,
          slice: fn x, _y -> x[[1..-1//1, 1..-1//1]] end,
          put_slice: &Nx.put_slice(&1, [1, 1], &2[[1..-1//1, 1..-1//1]]),
          gather: fn x, _y -> Nx.gather(x, cells(x)) end,
          indexed_put: &Nx.indexed_put(&1, cells(&1), Nx.flatten(&2)),
          indexed_add: &Nx.indexed_add(&1, cells(&1), Nx.flatten(&2))
        ],
        do: op(name, @any, 0, fun)
  end

  defp along(axis) do
    sorting = &(Nx.size(&1) * 4 * :math.log2(elem(&1, axis)) ** 2)
    fourier = &(Nx.size(&1) * 5 * :math.log2(elem(&1, axis)))

    ops =
      for({name, families} <- @reductions, do: {name, families, 1, unary(name, axes: [axis])}) ++
        for({name, families} <- @scans, do: {name, families, 2, unary(name, axis: axis)}) ++
        for(name <- [:sort, :argsort], do: {name, @real, sorting, unary(name, axis: axis)}) ++
        for(name <- [:fft, :ifft], do: {name, @inexact, fourier, unary(name, axis: axis)}) ++
        [
          {:reduce, @real, 2, fn x, _y -> Nx.reduce(x, 0, [axes: [axis]], &largest/2) end},
          {:reverse, @any, 0, unary(:reverse, axes: [axis])},
          {:concatenate, @any, 0, &Nx.concatenate([&1, &2], axis: axis)},
          {:stack, @any, 0, &Nx.stack([&1, &2], axis: axis + 1)},
          {:broadcast, @any, 1, &Nx.add(&1, Nx.slice_along_axis(&2, 0, 1, axis: axis))},
          {:take, @any, 0, &Nx.take(&1, positions({elem(&2.shape, axis)}, &1, axis), axis: axis)},
          {:take_along_axis, @any, 0,
           &Nx.take_along_axis(&1, positions(&2.shape, &1, axis), axis: axis)}
        ]

    for {name, families, flops, fun} <- ops, do: op("#{name}:#{axis}", families, flops, fun)
  end

  defp whole do
    fourier = &(Nx.size(&1) * 5 * :math.log2(Nx.size(&1)))

    for({name, families} <- @reductions, do: op(name, families, 1, unary(name, []))) ++
      for(name <- [:fft2, :ifft2], do: op(name, @inexact, fourier, unary(name, []))) ++
      [op(:argmax, @real, 2, unary(:argmax, [])), top_k(2)]
  end

  defp windows do
    scatters =
      for name <- [:window_scatter_max, :window_scatter_min] do
        op(name, @real, 2, fn x, y ->
          source = Nx.window_max(y, {2, 2}, strides: [2, 2])
          apply(Nx, name, [x, source, 0, {2, 2}, [strides: [2, 2]]])
        end)
      end

    custom =
      op(:window_reduce, @real, 18, fn x, _y -> Nx.window_reduce(x, 0, {3, 3}, &largest/2) end)

    [custom | scatters] ++ for(name <- @windows, do: window(name, 3))
  end

  defp products do
    outer = fn x, y -> Nx.outer(x[[.., 0]], y[0]) end
    down = fn x, y -> Nx.dot(y[[.., 0]], x) end

    [op("dot:outer", @any, 1, outer), op("dot:vector", @any, 2, down), dot(1), dot(64), conv(3)]
  end

  defp top_k(k), do: op("top_k:#{k}", @real, 4, unary(:top_k, k: k))

  defp window(name, side) do
    op("#{name}:#{side}x#{side}", @real, side * side, fn x, _y ->
      apply(Nx, name, [x, {side, side}])
    end)
  end

  defp conv(side) do
    op("conv:#{side}x#{side}", @inexact, 2 * side * side, fn x, y ->
      [image, kernel] = for z <- [x, y[[0..(side - 1), 0..(side - 1)]]], do: Nx.new_axis(z, 0)
      Nx.conv(Nx.new_axis(image, 0), Nx.new_axis(kernel, 0))
    end)
  end

  defp dot(rows) do
    flops = &(2 * min(rows, elem(&1, 0)) * Nx.size(&1))
    first = &Nx.slice_along_axis(&1, 0, min(rows, Nx.axis_size(&1, 0)))
    op("dot:#{rows}_rows", @any, flops, &Nx.dot(first.(&2), [1], &1, [1]))
  end

  defp op(name, families, flops, fun) when is_number(flops),
    do: op(name, families, &(flops * Nx.size(&1)), fun)

  defp op(name, families, flops, fun),
    do: %{name: "#{name}", families: families, flops: flops, fun: fun}

  defp unary(name, options), do: fn x, _y -> apply(Nx, name, [x, options]) end
  defp largest(element, best), do: Nx.max(Nx.abs(element), best)

  defp definite(x) do
    side = Nx.axis_size(x, 2)
    diagonal = Nx.multiply(Nx.eye(side, type: x.type), 2 * side)
    x |> Nx.add(Nx.transpose(x, axes: [0, 2, 1])) |> Nx.add(diagonal)
  end

  @doc "Well mixed numbers below 2 to the 16th, which cost next to nothing."
  @spec scrambled(Nx.shape(), pos_integer()) :: Nx.t()
  def scrambled(shape, seed) do
    x = shape |> Nx.iota(type: :u32) |> Nx.add(seed) |> Nx.multiply(Nx.u32(0x9E3779B1))

    x
    |> Nx.bitwise_xor(Nx.right_shift(x, 15))
    |> Nx.multiply(Nx.u32(0x85EBCA6B))
    |> Nx.right_shift(16)
  end

  defp positions(shape, x, axis) do
    scale = (Nx.axis_size(x, axis) - 1) / 2 ** 16
    shape |> scrambled(axis + 1) |> Nx.as_type(:s32) |> Nx.multiply(scale) |> Nx.as_type(:s32)
  end

  defp cells(x), do: Nx.stack(for(axis <- 0..1, do: positions({Nx.size(x)}, x, axis)), axis: 1)
end
