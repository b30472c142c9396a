defmodule NxShard.Growth do
  @moduledoc "Programs of any size, each large in another way. `program/2` gives a function, its arguments and options."

  import Nx.Defn

  alias Nx.Defn.Mesh

  @rows %{0 => :x}

  def wide,
    do: ~w(stack concatenate results loop_state branch_results donations unrolled_reads
           unrolled_writes shared_input hooks)a

  def deep,
    do: ~w(clauses nested_conds conds_in_a_row nested_loops manual_loops manual_conds
           short_rows)a

  def program(:stack, n), do: {&Nx.stack(Tuple.to_list(&1)), [vectors(n)], on_rows()}
  def program(:concatenate, n), do: {&Nx.concatenate(Tuple.to_list(&1)), [vectors(n)], on_rows()}
  def program(:results, n), do: {&each(&1, fn x -> Nx.exp(x) end), [vectors(n)], on_rows()}
  def program(:loop_state, n), do: {&twice/1, [vectors(n)], on_rows()}
  def program(:branch_results, n), do: {&either/2, [vectors(n), 1], [mesh: mesh()]}

  def program(:donations, n),
    do: {&each(&1, fn x -> Nx.exp(x) end), [each(vectors(n), &NxShard.NxFeatures.donate/1)], []}

  def program(:unrolled_reads, n) do
    loss = fn xs -> 0..(n - 1) |> Enum.reduce(0, &Nx.tanh(Nx.add(&2, xs[&1]))) |> Nx.sum() end
    {&Nx.Defn.grad(&1, loss), [Nx.iota({n, 4}, type: :f32)], []}
  end

  def program(:unrolled_writes, n) do
    write = &Nx.put_slice(&2, [&1 + 1, 0], Nx.tanh(&2[&1..&1]))
    loss = fn xs -> 0..(n - 2) |> Enum.reduce(xs, write) |> Nx.sum() end
    {&Nx.Defn.grad(&1, loss), [Nx.iota({n, 4}, type: :f32)], []}
  end

  def program(:shared_input, n),
    do:
      {fn x -> List.to_tuple(for i <- 1..n, do: Nx.sum(Nx.add(x, i))) end, [vector()], on_rows()}

  def program(:hooks, n),
    do: {&Enum.reduce(1..n, &1, fn _, x -> watched(x) end), [vector()], [hooks: %{seen: & &1}]}

  def program(:clauses, n),
    do: {&nest(n, fn i, rest -> choose(&1, i, rest.()) end, &1), [vector()], on_rows()}

  def program(:nested_conds, n), do: {&conds(&1, depth: n), [vector()], on_rows()}

  def program(:conds_in_a_row, n),
    do:
      {&Enum.reduce(1..n, once(&1), fn i, x -> choose(&1, i, x) |> Nx.add(x) end), [vector()],
       on_rows()}

  def program(:short_rows, n) do
    centre = fn _, x -> Nx.cos(Nx.subtract(x, Nx.reduce_max(x, axes: [1], keep_axes: true))) end
    {&Enum.reduce(1..n, &1, centre), [Nx.iota({64, 32}, type: :f32)], []}
  end

  def program(:nested_loops, n), do: {&loops(&1, depth: n), [vector()], on_rows()}
  def program(:manual_loops, n), do: {manual(&gathering(&1, depth: n)), [vector()], []}
  def program(:manual_conds, n), do: {manual(&conds(&1, depth: n)), [vector()], []}

  defp mesh, do: Mesh.new(x: 2)
  defp on_rows, do: [mesh: mesh(), input_shardings: [fn _path, _tensor -> @rows end]]
  defp manual(fun), do: NxShard.shard_map(fun, mesh(), [@rows], @rows)
  defp vector, do: Nx.iota({4}, type: :f32)
  defp vectors(n), do: Tuple.duplicate(vector(), n)

  defp nest(0, _level, innermost), do: innermost
  defp nest(n, level, innermost), do: level.(n, fn -> nest(n - 1, level, innermost) end)

  deftransformp each(tuple, fun), do: tuple |> Tuple.to_list() |> Enum.map(fun) |> List.to_tuple()

  defnp twice(xs), do: while(xs, _ <- 1..2, do: each(xs, &Nx.sin/1))
  defnp either(xs, flag), do: if(flag, do: each(xs, &Nx.sin/1), else: each(xs, &Nx.cos/1))
  defnp watched(x), do: NxShard.NxFeatures.spy(x + 1, :seen)
  defnp once(x), do: while(x, _ <- 1..2, do: x + 1)
  defnp choose(x, i, other), do: if(Nx.sum(x) == -i, do: x * i, else: other)

  defn conds(x, opts) do
    case opts[:depth] do
      0 -> once(x)
      depth -> if Nx.sum(x) > 0, do: conds(x + 1, depth: depth - 1) + 1, else: x
    end
  end

  defnp loops(x, opts) do
    case opts[:depth] do
      0 ->
        x + 1

      depth ->
        x
        |> then(&while({x = &1, i = 0}, i < 1, do: {loops(x, depth: depth - 1), i + 1}))
        |> elem(0)
    end
  end

  # The total starts the same on all devices, and comes to differ only in the innermost loop.
  defn gathering(x, opts) do
    case opts[:depth] do
      0 ->
        x + 1

      depth ->
        {total, _x, _i} =
          while {total = Nx.broadcast(0.0, x), x, i = 0}, i < 1 do
            {total + gathering(x + total, depth: depth - 1), x, i + 1}
          end

        total
    end
  end
end
