defmodule NxShard.ConstantOperandsTest do
  use ExUnit.Case, async: true

  test "integers divide by a constant as by a variable" do
    for {family, bits} = type <- [s: 32, u: 32, s: 64, u: 64, s: 8, u: 16] do
      {low, high} =
        if family == :s, do: {-(2 ** (bits - 1)), 2 ** (bits - 1) - 1}, else: {0, 2 ** bits - 1}

      divisors = [1, 2, 3, 7, 10, 64, 641, -1, -7, -16, high, high - 1, div(high, 2) + 2, low]

      for divisor <- divisors, divisor in low..high//1 and divisor != 0 do
        near =
          for edge <- [low, 0, high],
              step <- -20..20,
              i <- -1..1,
              do: (div(edge, divisor) + step) * divisor + i

        spread = for i <- 1..300, do: low + rem(i * 0x9E3779B97F4A7C15, high - low)
        list = Enum.filter([low, high | near ++ spread], &(&1 in low..high//1))
        binary = &for(n <- &1, into: <<>>, do: <<n::native-size(bits)>>)

        constant =
          Nx.from_binary(binary.([divisor]), type, backend: Nx.BinaryBackend) |> Nx.reshape({})

        fun = &{Nx.quotient(&1, constant), Nx.remainder(&1, constant)}
        x = Nx.from_binary(binary.(list), type)
        {quotients, remainders} = NxShard.jit_apply(fun, [x])

        assert Nx.to_binary(quotients) == binary.(Enum.map(list, &div(&1, divisor)))
        assert Nx.to_binary(remainders) == binary.(Enum.map(list, &rem(&1, divisor)))
        refute NxShard.explain(fun, [x]).program =~ ~r/quotient|remainder/
      end
    end
  end

  test "every narrow integer divides by a constant as by a variable" do
    for {_family, bits} = type <- [u: 8, s: 8, u: 16, s: 16], wide <- [type, :s32, :u32, :s64] do
      x = Nx.iota({2 ** bits}, backend: NxShard.Backend) |> Nx.as_type(type)
      divisors = [3, 7, 100, 127]

      wrong = fn x, variables ->
        x = Nx.as_type(x, wide)

        for {divisor, i} <- Enum.with_index(divisors), reduce: 0 do
          count ->
            constant = Nx.quotient(x, Nx.tensor(divisor, type: wide))
            constant |> Nx.not_equal(Nx.quotient(x, variables[i])) |> Nx.sum() |> Nx.add(count)
        end
      end

      assert Nx.to_number(NxShard.jit_apply(wrong, [x, Nx.tensor(divisors, type: wide)])) == 0
    end
  end

  test "powers that an iota counts are what variable ones are" do
    special = Nx.tensor([0.0, -0.0, 1, -1, -2.5, 1.0e30, 1.0e-30, :infinity, :neg_infinity, :nan])
    x = Nx.new_axis(Nx.concatenate([special, Nx.linspace(0.1, 3, n: 300)]), 1)
    shown = &Enum.map(Nx.to_flat_list(&1), fn x -> inspect(x) end)

    for {count, first, multiplied?} <- [
          {2, 0, true},
          {16, 0, true},
          {5, 3, true},
          {17, 0, false},
          {4, -1, false}
        ] do
      powers = fn -> Nx.add(Nx.iota({count}), first) end
      fun = &Nx.pow(&1, powers.())

      assert NxShard.explain(fun, [x]).kernels =~ "pow" != multiplied?

      assert shown.(NxShard.jit_apply(fun, [x])) ==
               shown.(NxShard.jit_apply(&Nx.pow/2, [x, powers.()]))
    end
  end

  test "a constant power is what a variable one is" do
    special = Nx.tensor([0.0, -0.0, 1, -1, -2.5, 1.0e30, 1.0e-30, :infinity, :neg_infinity, :nan])
    floats = Nx.concatenate([special, Nx.linspace(0.1, 3, n: 300)])
    integers = Nx.subtract(Nx.iota({300}), 150)
    shown = &Enum.map(Nx.to_flat_list(&1), fn x -> inspect(x) end)

    for {x, powers} <- [
          {floats, [-64, -7, -2, -1.5, -1, -0.5, 0.5, 1.5, 4, 5, 33]},
          {Nx.f64([0.0, -0.0, 1, -1, 16, -0.25, :infinity, :neg_infinity, :nan]), [-1, 0.5, 4]},
          {integers, [4, 7, 1000]}
        ],
        power <- powers do
      fun = &Nx.pow(&1, power)

      assert shown.(NxShard.jit_apply(fun, [x])) ==
               shown.(NxShard.jit_apply(&Nx.pow/2, [x, power]))

      refute NxShard.explain(fun, [x]).program =~ "pow"
    end
  end

  test "floats divide by a constant as by a variable" do
    x = Nx.linspace(-3, 5, n: 50)

    for {divisor, stays?} <- [
          {0.125, false},
          {-4, false},
          {2.0 ** 100, false},
          {3, true},
          {2.0 ** -140, true}
        ] do
      fun = &Nx.divide(&1, divisor)

      assert Nx.to_binary(NxShard.jit_apply(fun, [x])) ==
               Nx.to_binary(NxShard.jit_apply(&Nx.divide/2, [x, divisor]))

      assert NxShard.explain(fun, [x]).program =~ "divide" == stays?
    end
  end
end
