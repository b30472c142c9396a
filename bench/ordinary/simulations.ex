defmodule Bench.Ordinary.Simulations do
  @moduledoc "Physics, finance and iterative algorithms."

  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec n_body(t, t) :: t
  defn n_body(positions, masses) do
    offsets = positions - Nx.new_axis(positions, 1)
    pulls = masses * Nx.rsqrt(Nx.sum(offsets * offsets, axes: [2]) + 0.01) ** 3
    Nx.sum(offsets * Nx.new_axis(pulls, 2), axes: [1])
  end

  @spec life(t) :: t
  defn life(cells) do
    while cells, _i <- 1..20 do
      rows = cells + roll(cells, by: 1, axis: 0) + roll(cells, by: -1, axis: 0)
      around = rows + roll(rows, by: 1, axis: 1) + roll(rows, by: -1, axis: 1) - cells
      around == 3 or (cells and around == 2)
    end
  end

  deftransformp roll(x, by: by, axis: axis) do
    {first, last} = Nx.split(x, -by, axis: axis)
    Nx.concatenate([last, first], axis: axis)
  end

  @spec mandelbrot(t, t) :: t
  defn mandelbrot(real, imaginary) do
    c = Nx.complex(real, Nx.new_axis(imaginary, 1))

    {counts, _z, _c} =
      while {counts = Nx.broadcast(0, c), z = c, c}, _i <- 1..30 do
        inside = Nx.abs(z) < 2
        {counts + inside, Nx.select(inside, z * z + c, z), c}
      end

    counts
  end

  @spec monte_carlo(t) :: t
  defn monte_carlo(seed) do
    {noise, _key} = Nx.Random.normal(Nx.Random.key(Nx.as_type(seed, :s64)), shape: {20_000, 50})
    prices = 100 * Nx.exp(Nx.cumulative_sum(0.0006 + 0.028 * noise, axis: 1))
    Nx.mean(Nx.max(Nx.mean(prices, axes: [1]) - 80, 0))
  end

  @spec metropolis(t) :: t
  defn metropolis(seed) do
    {x, _key} =
      while {x = Nx.broadcast(0.0, {256}), key = Nx.Random.key(Nx.as_type(seed, :s64))},
            _i <- 1..500 do
        {step, key} = Nx.Random.normal(key, shape: {256})
        {chance, key} = Nx.Random.uniform(key, shape: {256})
        accepted = Nx.log(chance) < 0.5 * ((x - 10) ** 2 - (x + step - 10) ** 2)
        {Nx.select(accepted, x + step, x), key}
      end

    Nx.mean(x)
  end

  @spec options_f64(t, t, t) :: t
  defn options_f64(spot, strike, years) do
    spread = 0.25 * Nx.sqrt(years)
    d = (Nx.log(spot / strike) + 0.0625 * years) / spread
    spot * normal_cdf(d) - strike * Nx.exp(-0.03125 * years) * normal_cdf(d - spread)
  end

  defnp normal_cdf(x) do
    0.5 + 0.5 * Nx.erf(x / Nx.sqrt(Nx.f64(2)))
  end

  @spec heat_3d(t) :: t
  defn heat_3d(u) do
    while u, _i <- 1..10 do
      around =
        u[[0..-3//1, 1..-2//1, 1..-2//1]] + u[[2..-1//1, 1..-2//1, 1..-2//1]] +
          u[[1..-2//1, 0..-3//1, 1..-2//1]] + u[[1..-2//1, 2..-1//1, 1..-2//1]] +
          u[[1..-2//1, 1..-2//1, 0..-3//1]] + u[[1..-2//1, 1..-2//1, 2..-1//1]]

      Nx.put_slice(u, [1, 1, 1], around / 6)
    end
  end

  @spec wave_f64(t) :: t
  defn wave_f64(u) do
    {u, _before} =
      while {u, before = u}, _i <- 1..2000 do
        curvature = Nx.pad(Nx.diff(u, order: 2), 0, [{1, 1, 0}])
        {2 * u - before + 0.25 * curvature, u}
      end

    u
  end

  @spec conjugate_gradient(t, t) :: t
  defn conjugate_gradient(a, b) do
    {x, _r, _p, _a} =
      while {x = Nx.broadcast(Nx.f64(0), b), r = b, p = b, a}, _i <- 1..30 do
        q = Nx.dot(a, p)
        step = Nx.dot(r, r) / Nx.dot(p, q)
        next = r - step * q
        {x + step * p, next, next + Nx.dot(next, next) / Nx.dot(r, r) * p, a}
      end

    x
  end

  @spec shortest_paths(t) :: t
  defn shortest_paths(lengths) do
    while lengths, k <- 0..(Nx.axis_size(lengths, 0) - 1) do
      Nx.min(lengths, Nx.new_axis(lengths[[.., k]], 1) + lengths[k])
    end
  end

  @spec hash_s64(t) :: t
  defn hash_s64(x) do
    x = Nx.bitwise_xor(x, Nx.right_shift(x, 30)) * Nx.s64(0x3F58476D1CE4E5B9)
    x = Nx.bitwise_xor(x, Nx.right_shift(x, 27)) * Nx.s64(0x14D049BB133111EB)
    Nx.bitwise_xor(x, Nx.right_shift(x, 31))
  end
end
