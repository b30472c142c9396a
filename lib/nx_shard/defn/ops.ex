defmodule NxShard.Defn.Ops do
  @moduledoc false
  # Nx's operations as IR nodes. Operands arrive lowered, but neither cast nor broadcast.

  alias NxShard.Defn.Adapter

  alias NxShard.IR.Build.{
    CustomReduce,
    Elementwise,
    Fourier,
    Indexing,
    LinAlg,
    Lookups,
    Reductions,
    Sequences,
    Windows,
    WindowScatter
  }

  alias NxShard.IR.{Expr, Functions, Type}
  alias NxShard.Runtime.Bytes

  @arithmetic Keyword.keys(Functions.arithmetic()) -- [:abs]
  @comparisons Functions.comparisons()
  @logic %{logical_and: :bitwise_and, logical_or: :bitwise_or, logical_xor: :bitwise_xor}
  @reductions %{sum: :sum, product: :product, reduce_max: :max, reduce_min: :min}

  @pools %{window_sum: :sum, window_product: :product, window_max: :max, window_min: :min}

  @spec lower(atom(), [term()], Nx.Tensor.t()) :: Expr.t()
  def lower(op, args, out) when op in @arithmetic, do: Elementwise.compute(op, args, out.type)

  def lower(op, [a, b], _out) when op in @comparisons do
    compared = Elementwise.compute(op, [a, b], Nx.Type.merge(a.type, b.type))

    # No type holds both a u64 and a signed integer, but a u64 that looks negative is the larger.
    case {a.type, b.type} do
      {{:u, 64}, {:s, _}} ->
        unless_huge(a, op in [:not_equal, :greater, :greater_equal], compared)

      {{:s, _}, {:u, 64}} ->
        unless_huge(b, op in [:not_equal, :less, :less_equal], compared)

      _types ->
        compared
    end
  end

  def lower(op, args, _out) when is_map_key(@logic, op) do
    Elementwise.compute(@logic[op], Enum.map(args, &Elementwise.truth/1), {:u, 8})
  end

  def lower(op, [x], _out) when op in [:population_count, :count_leading_zeros] do
    Elementwise.count_bits(op, x)
  end

  def lower(:abs, [x], out), do: Expr.convert(Elementwise.compute(:abs, [x], x.type), out.type)
  def lower(:bitwise_not, [x], out), do: Elementwise.compute(:bitwise_xor, [x, -1], out.type)
  def lower(:real, [x], out), do: Expr.convert(Elementwise.real(x), out.type)
  def lower(:imag, [x], out), do: Expr.convert(Elementwise.imag(x), out.type)
  def lower(:is_nan, [x], _out), do: Elementwise.nan?(x)
  def lower(:is_infinity, [x], _out), do: Elementwise.infinite?(x)
  def lower(:as_type, [x], out), do: Expr.convert(x, out.type)
  def lower(:bitcast, [x], out), do: Expr.map(:bitcast, [x], out.type)

  def lower(:select, [predicate, yes, no], out),
    do: Elementwise.select(predicate, yes, no, out.type)

  def lower(:clip, [x, low, high], %{type: type}), do: Elementwise.clamp(x, low, high, type)

  def lower(:iota, [axis], out) do
    Expr.convert(Expr.iota(out.shape, if(axis, do: [axis], else: Nx.axes(out))), out.type)
  end

  def lower(:eye, [], out) do
    indices = for axis <- Enum.take(Nx.axes(out), -2), do: Expr.iota(out.shape, [axis])
    Expr.convert(Expr.map(:equal, indices), out.type)
  end

  def lower(op, [x | _axes], out) when op in [:reshape, :squeeze],
    do: x |> Adapter.check_size!(out.shape, op) |> Expr.reshape(out.shape)

  def lower(:broadcast, [x, _shape, axes], out), do: Expr.broadcast(x, out.shape, axes)
  def lower(:transpose, [x, axes], _out), do: Expr.transpose(x, axes)

  def lower(:reverse, [x, axes], _out), do: Expr.reverse(x, axes)

  def lower(:pad, [x, fill, config], %{type: type}) do
    Expr.pad(Expr.convert(x, type), Expr.convert(fill, type), config)
  end

  def lower(:concatenate, [parts, axis], out) do
    parts |> Enum.map(&Expr.convert(&1, out.type)) |> Expr.concatenate(axis)
  end

  def lower(:stack, [parts, axis], out) do
    lower(
      :concatenate,
      [Enum.map(parts, &Expr.reshape(&1, put_elem(out.shape, axis, 1))), axis],
      out
    )
  end

  def lower(:slice, [x, starts, lengths, strides], out) do
    ranges = Enum.zip_with(Tuple.to_list(out.shape), strides, &{0, &1, &2})
    x |> Indexing.slice(starts, lengths) |> Expr.slice(ranges)
  end

  def lower(:put_slice, [x, starts, update], %{type: type}) do
    Indexing.put_slice(Expr.convert(x, type), starts, Expr.convert(update, type))
  end

  def lower(:gather, [x, indices, opts], out) do
    x |> Lookups.gather(indices, opts[:axes]) |> Expr.reshape(out.shape)
  end

  def lower(op, [x, indices, updates, opts], out) when op in [:indexed_add, :indexed_put] do
    function = if op == :indexed_add, do: :add, else: :copy
    Lookups.scatter(function, Expr.convert(x, out.type), indices, updates, opts[:axes])
  end

  def lower(op, [x, opts], out) when is_map_key(@reductions, op) do
    @reductions[op]
    |> Reductions.reduce(x, opts[:axes] || Expr.axes(x), out.type)
    |> Expr.reshape(out.shape)
  end

  def lower(:all, [x, opts], out), do: lower(:reduce_min, [Elementwise.truth(x), opts], out)
  def lower(:any, [x, opts], out), do: lower(:reduce_max, [Elementwise.truth(x), opts], out)

  def lower(op, [x, opts], out) when op in [:argmax, :argmin] do
    if(op == :argmax, do: :max, else: :min)
    |> Reductions.position(
      x,
      if(opts[:axis], do: [opts[:axis]], else: Expr.axes(x)),
      opts[:tie_break]
    )
    |> Expr.convert(out.type)
    |> Expr.reshape(out.shape)
  end

  def lower(:dot, [a, a_contracted, a_batch, b, b_contracted, b_batch], out) do
    Reductions.dot({a, a_contracted, a_batch}, {b, b_contracted, b_batch}, out.type)
  end

  def lower(:sort, [%{shape: {}} = x, _opts], _out), do: x
  def lower(:argsort, [%{shape: {}}, _opts], out), do: Expr.scalar(0, out.type)

  def lower(op, [x, opts], out) when op in [:sort, :argsort] do
    [values, positions] =
      Sequences.sort(x, opts[:axis], opts[:direction], elem(x.shape, opts[:axis]))

    Expr.convert(if(op == :sort, do: values, else: positions), out.type)
  end

  def lower(op, [x, opts], out) when op in [:fft, :ifft] do
    Fourier.transform(op, x, opts[:axis], opts[:length], opts[:eps], out.type)
  end

  def lower(:triangular_solve, [a, b, opts], out) do
    a |> LinAlg.triangular_solve(b, Map.new(opts), out.type) |> Expr.convert(out.type)
  end

  def lower(:reduce, [x, initial, opts, reducer], %{type: type} = out) do
    axes = Enum.sort(opts[:axes] || Expr.axes(x))

    x
    |> Expr.convert(type)
    |> Expr.transpose(axes ++ (Expr.axes(x) -- axes))
    |> CustomReduce.run(length(axes), Expr.convert(initial, type), reducer)
    |> Expr.reshape(out.shape)
  end

  def lower(:window_reduce, [x, initial, window, opts, reducer], %{type: type}) do
    initial = Expr.convert(initial, type)
    reduce = &CustomReduce.run(&1, Expr.rank(x), initial, reducer)
    Windows.reduce(Expr.convert(x, type), initial, slides(window, opts), reduce)
  end

  def lower(op, [x, window, opts], %{type: type}) when is_map_key(@pools, op) do
    wide = Type.wide(type)
    fill = Expr.convert(identity(@pools[op], type), wide)

    Expr.convert(
      Windows.pool(@pools[op], Expr.convert(x, wide), fill, slides(window, opts)),
      type
    )
  end

  def lower(op, [x, source, initial, window, opts], out)
      when op in [:window_scatter_max, :window_scatter_min] do
    kind = if op == :window_scatter_max, do: :max, else: :min
    WindowScatter.scatter(kind, x, source, initial, slides(window, opts), out.type)
  end

  def lower(:conv, [x, kernel, opts], out) do
    slides =
      Enum.zip_with([opts[:strides], opts[:kernel_dilation], opts[:padding]], fn
        [stride, dilation, padding] -> %{stride: stride, dilation: dilation, padding: padding}
      end)

    conv = %{
      input: opts[:input_permutation],
      kernel: opts[:kernel_permutation],
      output: opts[:output_permutation],
      slides: slides,
      input_dilation: opts[:input_dilation],
      feature_groups: opts[:feature_group_size],
      batch_groups: opts[:batch_group_size]
    }

    Windows.convolve(x, kernel, conv, out.type)
  end

  def lower(op, args, _out), do: Adapter.unknown_node!(op, args)

  defp slides(window, opts) do
    sizes = Tuple.to_list(window)
    dilations = opts[:window_dilations] || Enum.map(sizes, fn _ -> 1 end)

    Enum.zip_with([sizes, opts[:strides], dilations, opts[:padding]], fn
      [size, stride, dilation, padding] ->
        %{size: size, stride: stride, dilation: dilation, padding: padding}
    end)
  end

  defp identity(:sum, type), do: Expr.scalar(0, type)
  defp identity(:product, type), do: Expr.scalar(1, type)

  defp identity(:max, type),
    do: Expr.constant(Bytes.unpack(Nx.Type.min_binary(type), type), type, {})

  defp identity(:min, type),
    do: Expr.constant(Bytes.unpack(Nx.Type.max_binary(type), type), type, {})

  defp unless_huge(unsigned, answer, compared) do
    huge? = Elementwise.compute(:less, [unsigned, 0], {:s, 64})
    Elementwise.select(huge?, if(answer, do: 1, else: 0), compared, {:u, 8})
  end
end
