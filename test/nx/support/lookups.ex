defmodule NxShard.Lookups do
  @moduledoc "Lookups and updates whose indices have a form that the compiler looks for, or nearly."

  import NxShard.Case

  @doc "Each has a name, a function and its arguments."
  def all, do: along_axes() ++ affine() ++ sums() ++ sorts()

  def indices(shape, below, type \\ :s32) do
    values = for _ <- 1..Tuple.product(shape), do: :rand.uniform(below) - 1
    values |> Nx.tensor(type: type) |> Nx.reshape(shape)
  end

  def with_gradient(fun) do
    fn x, at -> {fun.(x, at), Nx.Defn.grad(x, &Nx.sum(Nx.sin(fun.(&1, at))))} end
  end

  defp along_axes do
    x = random({5, 4, 6})

    along =
      for axis <- 0..2,
          {name, shape} <- [take_along_axis: put_elem(x.shape, axis, 9), take: {3, 7}] do
        {"#{name} #{axis}", with_gradient(&apply(Nx, name, [&1, &2, [axis: axis]])),
         [x, indices(shape, 4)]}
      end

    column = &Nx.iota({4, 5}, axis: &1)
    at = &Nx.stack(&1, axis: 2)

    along ++
      [
        {"many short rows", with_gradient(&Nx.take_along_axis(&1, &2, axis: 1)),
         [random({301, 4}), indices({301, 2}, 4)]},
        {"batches in another order",
         with_gradient(&Nx.gather(&1, at.([column.(1), column.(0), &2]))),
         [x, indices({4, 5}, 6)]},
        {"an iota that stops short", with_gradient(&Nx.gather(&1, at.([column.(0), &2]))),
         [x, indices({4, 5}, 4)]},
        {"a batch between windows", &Nx.gather(&1, at.([column.(0), &2]), axes: [1, 2]),
         [x, indices({4, 5}, 6)]},
        {"pixels along rows", &Nx.take(&1, &2, axis: 1), [random({4, 9, 3}), indices({40}, 9)]},
        {"a widened table", &Nx.take(Nx.as_type(&1, :f32), &2),
         [random({9, 4}, :bf16), indices({7}, 9)]},
        {"a vectorized take", &Nx.take(Nx.vectorize(&1, :a), Nx.vectorize(&2, :a)),
         [x, indices({5, 3}, 4)]},
        {"one put in each row",
         &Nx.indexed_put(&1, Nx.stack([Nx.iota({5}), &2], axis: 1), Nx.negate(&1[[.., 0]])),
         [x, indices({5}, 4)]}
      ]
  end

  defp affine do
    frames = fn hop -> Nx.iota({6, 1}) |> Nx.multiply(hop) |> Nx.add(Nx.iota({5})) end

    for {name, positions} <- [
          frames: fn -> frames.(3) end,
          flat: fn -> Nx.flatten(frames.(2)) end,
          backward: fn -> Nx.subtract(19, frames.(3)) end,
          sliced: fn -> frames.(4)[[1..3, 1..4//2]] end,
          squares: fn -> Nx.multiply(Nx.iota({4}), Nx.iota({4})) end,
          wrapping: fn -> Nx.multiply(Nx.iota({4}, type: :u8), Nx.u8(129)) |> Nx.min(19) end
        ] do
      fun = with_gradient(fn x, _none -> Nx.take(x, positions.(), axis: 1) end)
      {"#{name} positions", fun, [random({3, 20}), Nx.tensor(0)]}
    end ++ [{"a diagonal", &Nx.take_diagonal(&1, offset: 1), [random({5, 6})]}]
  end

  defp sums do
    add = &Nx.indexed_add(&1, Nx.new_axis(&2, 1), &3)

    for type <- [:u8, :s16, :s32, :u32, :s64] do
      {"a histogram of #{type}", &add.(Nx.broadcast(0, {7}), &1, Nx.broadcast(1, &1)),
       [indices({101}, 7, type)]}
    end ++
      [
        {"segment sums", &add.(Nx.broadcast(0.0, {5, 3}), &1, &2),
         [indices({37}, 5), random({37, 3})]},
        {"fewer rows than devices", &add.(Nx.broadcast(0.0, {1, 3}), &1, &2),
         [indices({2}, 1), random({2, 3})]},
        {"sums on top of a table", add, [random({5, 64}), indices({65}, 5), random({65, 64})]},
        {"a table of pairs", &Nx.indexed_add(Nx.broadcast(0, {3, 4}), &1, Nx.broadcast(1, {50})),
         [indices({50, 2}, 3)]}
      ]
  end

  defp sorts do
    for axis <- 0..1 do
      {"a sort along #{axis}", &{Nx.sort(&1, axis: axis), Nx.argsort(&1, axis: axis)},
       [random({9, 10})]}
    end
  end
end
