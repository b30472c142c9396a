defmodule NxShard.Soak.LargeTest do
  # Tensors past 2^31 elements. This needs 10 GiB of memory.
  use ExUnit.Case

  import NxShard.Runs

  @moduletag :soak
  @moduletag :capture_log
  @moduletag timeout: 900_000

  @side 46_400
  @size @side * @side
  @places [0, 2 ** 31 - 1, 2 ** 31, 2 ** 31 + 12_345, @size - 1]

  setup do: on_exit(&settle/0)

  defp residues(type), do: {@size} |> Nx.iota(type: :s64) |> Nx.remainder(251) |> Nx.as_type(type)

  defp sum_of_residues(count),
    do: div(count, 251) * Enum.sum(0..250) + Enum.sum(0..(rem(count, 251) - 1)//1)

  defp places, do: Nx.tensor(@places, type: :s64)
  defp picked(tensor), do: tensor |> Nx.flatten() |> Nx.take(places()) |> Nx.to_list()

  for devices <- [1, 3] do
    test "bytes on #{devices} devices" do
      run = &NxShard.jit_apply(&1, &2, on(0..(unquote(devices) - 1)))
      x = run.(fn -> residues(:u8) end, [])

      at = fn fun ->
        y = run.(fun, [x])
        tap(picked(y), fn _ -> Nx.backend_deallocate(y) end)
      end

      expect = &Enum.map(@places, fn place -> rem(&1.(place), 251) end)

      assert Enum.map(@places, &:binary.at(Nx.to_binary(x), &1)) == expect.(& &1)
      assert Nx.to_number(run.(&Nx.sum(Nx.as_type(&1, :s64)), [x])) == sum_of_residues(@size)
      assert at.(&Nx.reverse/1) == expect.(&(@size - 1 - &1))

      assert at.(&Nx.transpose(Nx.reshape(&1, {@side, @side}))) ==
               expect.(&(rem(&1, @side) * @side + div(&1, @side)))

      assert at.(&Nx.concatenate([&1[7..-1//1], &1[0..6]])) == expect.(&rem(&1 + 7, @size))

      assert at.(&Nx.indexed_put(&1, Nx.new_axis(places(), 1), Nx.u8([5, 4, 3, 2, 1]))) == [
               5,
               4,
               3,
               2,
               1
             ]

      start = 2 ** 31 + 9

      assert Nx.to_list(run.(&Nx.slice(&1, [&2], [2]), [x, Nx.s64(start)])) == [
               rem(start, 251),
               rem(start + 1, 251)
             ]

      marked = &Nx.argmax(Nx.put_slice(&1, [Nx.s64(start)], Nx.u8([255])), type: :s64)
      assert Nx.to_number(run.(marked, [x])) == start
    end
  end

  test "matmuls of floats" do
    x = NxShard.jit_apply(fn -> Nx.reshape(residues(:f32), {@side, @side}) end, [], on([0]))
    sums = NxShard.jit_apply(&Nx.dot/2, [x, Nx.broadcast(1.0, {@side})], on([0]))

    assert Nx.to_list(sums) ==
             for(
               row <- 1..@side,
               do: sum_of_residues(row * @side) - sum_of_residues((row - 1) * @side)
             )

    squares = NxShard.jit_apply(&Nx.dot(Nx.flatten(&1), Nx.flatten(&1)), [x], on([0]))
    up_to = &div((&1 - 1) * &1 * (2 * &1 - 1), 6)
    exact = div(@size, 251) * up_to.(251) + up_to.(rem(@size, 251))
    assert_in_delta Nx.to_number(squares) / exact, 1, 1.0e-5
  end
end
