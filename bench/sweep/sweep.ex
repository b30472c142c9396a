defmodule Bench.Sweep do
  @moduledoc """
  Times every op over types, layouts and sizes, against the least time that the machine allows: a
  call, and then its flops or its bytes at the peak rate. It needs no peer.
  """

  import Bench.Format

  alias Bench.Peaks
  alias Bench.Sweep.Ops
  alias Nx.Defn.Composite

  @typedoc "`times` is the time over the limit."
  @type point :: %{op: String.t(), variant: String.t(), times: float()}

  # An op is flagged at this many times its limit, and neighbours at this ratio.
  @far 10
  @jump 2.5
  @listed 6

  @types [
    float: [:f32, :f64, :bf16, :f16],
    integer: [:s32, :s64, :s16, :u8],
    complex: [:c64, :c128]
  ]
  @square {512, 512}
  @layouts [{87_382, 3}, {3, 87_382}, {15_420, 17}, :transposed, :strided]
  @sides [[31, 32, 33], [45, 46], [127, 128, 129], [181, 182], [511, 512, 513], [1023, 1024]]
  @matrices [[2, 3, 4, 5], [8, 9], [16, 17], [32, 33], [64, 65], [255, 256]]

  @doc "Prints what it flags among the ops whose names start with `prefix`."
  @spec run(String.t(), Peaks.t()) :: :ok
  def run(prefix, peaks) do
    context = %{peaks: peaks, inputs: :ets.new(:inputs, []), call_ms: 0}
    tiny = %{flops: fn _shape -> 0 end, fun: &Nx.add/2}
    context = %{context | call_ms: elem(measure(tiny, :f32, {1, 1}, context), 0)}
    chosen = &Enum.filter(&1, fn op -> String.starts_with?(op.name, prefix) end)

    series =
      Enum.flat_map(chosen.(Ops.all()), &of_matrices/1) ++
        Enum.flat_map(chosen.(Ops.factorisations()), &of_batches/1) ++
        for(ops <- Ops.growing(), do: for(op <- chosen.(ops), do: {op, :f32, @square}))

    points = for cases <- series, do: time(cases, context)
    :ets.delete(context.inputs)
    Enum.each(report(points), &IO.puts/1)
  end

  # Each list holds neighbours.
  defp of_matrices(op) do
    [usual | _others] = types = Enum.flat_map(Keyword.take(@types, op.families), &elem(&1, 1))

    for(type <- tl(types), do: [{op, type, @square}]) ++
      for(layout <- @layouts, do: [{op, usual, layout}]) ++
      for(sides <- @sides, do: for(side <- sides, do: {op, usual, {side, side}}))
  end

  defp of_batches(op) do
    for type <- [:f32, :f64], sides <- @matrices do
      for side <- sides, do: {op, type, {max(div(2 ** 15, side * side), 1), side, side}}
    end
  end

  # A shared machine has slow spells, so what would be flagged as a jump is timed again.
  defp time(cases, context) do
    points = Enum.map(cases, &point(&1, context))

    if jumps(points) == [],
      do: points,
      else:
        Enum.zip_with(points, cases, &Enum.min_by([&1, point(&2, context)], fn p -> p.times end))
  end

  defp point({op, type, layout}, context) do
    {ms, cost} = measure(op, type, layout, context)
    {_bound, share} = Peaks.share(context.peaks, cost, ms)
    name = if is_tuple(layout), do: Enum.join(Tuple.to_list(layout), "x"), else: layout
    variant = if layout == @square, do: "#{type}", else: "#{type} #{name}"
    %{op: op.name, variant: variant, times: 1 / (share + context.call_ms / ms)}
  end

  # The best of a few runs, and what one costs. An op that ignores a matrix still counts one.
  defp measure(op, type, layout, context) do
    {stored, view} = stored(layout)
    [x, _y] = args = for seed <- 1..2, do: input(context.inputs, stored, type, seed)
    compiled = NxShard.compile(&op.fun.(view.(&1), view.(&2)), args)
    run = fn -> apply(compiled, args) end
    {first_us, result} = :timer.tc(run)
    runs = min(div(5000, first_us + 1), 20) + 1
    ns = Enum.min(for _run <- 1..runs, do: elem(:timer.tc(run, :nanosecond), 0))

    shape = if is_tuple(layout), do: layout, else: @square
    written = [result] |> Composite.flatten_list() |> Enum.map(&Nx.byte_size/1) |> Enum.sum()
    read = div(Nx.byte_size(x) * Nx.size(shape), Nx.size(x))
    {ns / 1.0e6, %{flops: op.flops.(shape) * dearness(type), bytes: read + written}}
  end

  # The peak is in f32. A vector holds half as many wide numbers, and a complex product is four.
  defp dearness(type), do: Map.get(%{f64: 2, s64: 2, c64: 4, c128: 8}, type, 1)

  defp stored(:transposed), do: {@square, &Nx.transpose/1}
  defp stored(:strided), do: {put_elem(@square, 1, 2 * elem(@square, 1)), & &1[[.., 0..-1//2]]}
  defp stored(shape), do: {shape, & &1}

  defp input(table, shape, type, seed) do
    key = {shape, type, seed}

    if not :ets.member(table, key),
      do: :ets.insert(table, {key, NxShard.jit_apply(fn -> draw(shape, type, seed) end, [])})

    :ets.lookup_element(table, key, 2)
  end

  # Small integers from 1, and floats just under 1, so that long products stay normal.
  defp draw(shape, type, seed) do
    numbers = Ops.scrambled(shape, 1_000_003 * seed)
    fractions = Nx.subtract(1, Nx.divide(numbers, 2 ** 16 * 2.0))

    case Nx.Type.normalize!(type) do
      {:c, _bits} -> fractions |> Nx.complex(Nx.reverse(fractions)) |> Nx.as_type(type)
      {family, _bits} when family in [:f, :bf] -> Nx.as_type(fractions, type)
      _integer -> numbers |> Nx.remainder(7) |> Nx.add(1) |> Nx.as_type(type)
    end
  end

  @doc "A line for each op that is far from its limit, worst first, and one for each jump."
  @spec report([[point()]]) :: [String.t()]
  def report(series) do
    points = Enum.concat(series)
    far = points |> Enum.filter(&(&1.times >= @far)) |> Enum.uniq_by(&{&1.op, &1.variant})
    jumps = Enum.flat_map(series, &jumps/1)

    rows =
      for {op, points} <- Enum.group_by(far, & &1.op) do
        {worst, rest} = points |> Enum.sort_by(& &1.times, :desc) |> Enum.split(@listed)
        cases = Enum.map_join(worst, ", ", &"#{&1.variant} (#{round(&1.times)})")
        {hd(worst).times, "- #{op}: #{cases}#{if rest != [], do: " and #{length(rest)} more"}"}
      end

    ["", "#{length(far)} of #{length(points)} cases take #{@far} times their limit or more:", ""] ++
      for({_times, row} <- Enum.sort(rows, :desc), do: row) ++
      ["", "#{length(jumps)} pairs of neighbours are #{@jump} times apart or more:", ""] ++
      for [a, b] <- jumps,
          do: "- #{a.op} #{a.variant} to #{b.op} #{b.variant}: #{ratio(b.times / a.times)}"
  end

  defp jumps(points) do
    for [a, b] = pair <- Enum.chunk_every(points, 2, 1, :discard),
        max(a.times / b.times, b.times / a.times) >= @jump,
        do: pair
  end
end
