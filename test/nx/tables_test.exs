defmodule NxShard.TablesTest do
  use NxShard.Case, async: true

  defn gamma(image, power), do: Nx.as_type((image / 255) ** power * 255, :u8)

  defn compand(samples) do
    level = Nx.log1p(Nx.abs(samples / 128))
    {Nx.sign(samples) * level, level + Nx.iota(Nx.shape(samples))}
  end

  defp counting(shape, type),
    do: NxShard.jit_apply(fn -> shape |> Nx.iota() |> Nx.multiply(7) |> Nx.as_type(type) end, [])

  defp lookups(fun, args), do: length(Regex.scan(~r/gather /, NxShard.explain(fun, args).kernels))

  test "a costly function of many bytes is looked up, on any mesh" do
    args = [counting({48, 30, 3}, :u8), Nx.f32(2.2)]
    assert lookups(&gamma/2, args) == 1
    assert_agrees_sharded(&gamma/2, args, count: 2)
    opts = [mesh: Mesh.new(x: 3), input_shardings: [%{0 => [:x]}, %{}]]
    assert collectives(&gamma/2, args, opts) == []
  end

  test "a lookup has the bits of the function" do
    for {type, size} <- [s8: 5000, s16: 1_100_000] do
      samples = counting({size}, type)
      assert lookups(&compand/1, [samples]) == 2
      widened = NxShard.jit_apply(&Nx.as_type(&1, :s32), [samples])
      got = NxShard.jit_apply(&compand/1, [samples])
      expected = NxShard.jit_apply(&compand/1, [widened])
      for i <- 0..1, do: assert(Nx.to_binary(elem(got, i)) == Nx.to_binary(elem(expected, i)))
    end
  end

  test "a cheap function, or one of few elements, is computed" do
    assert lookups(&Nx.sqrt/1, [counting({5000}, :u8)]) == 0
    assert lookups(&Nx.log/1, [counting({5000}, :u16)]) == 0
  end
end
