defmodule NxShard.BackendTest do
  use NxShard.Case

  alias NxShard.Backend

  defp placed(tensor), do: NxShard.shard(tensor, Mesh.new(data: 2), %{0 => :data})
  defp address(tensor), do: Nx.to_pointer(tensor, mode: :local).address
  defp fresh(shape), do: Nx.iota(shape, type: :f32, backend: Backend)

  test "eager ops keep the sharding" do
    x = placed(Nx.iota({5, 4}))

    for fun <- [
          &Nx.add(&1, 1),
          &Nx.sum(&1, axes: [1]),
          &Nx.dot(&1, Nx.eye(4)),
          & &1[[.., 1..2]],
          &Nx.cumulative_sum(&1, axis: 1),
          &Nx.cumulative_sum/1,
          &Nx.sort/1,
          &Nx.reverse/1,
          & &1[1..3],
          &Nx.put_slice(&1, [1, 0], Nx.tensor([[9]])),
          &Nx.concatenate([&1, &1]),
          &Nx.window_sum(&1, {2, 2})
        ] do
      result = fun.(x)
      assert_close(result, fun.(Nx.iota({5, 4})))
      assert %{mesh: %{shape: {2}}, dims: [[:data] | _]} = NxShard.sharding(result)
    end
  end

  test "slicing and batching at new offsets compile nothing" do
    x = fresh({50, 3})

    visit = fn i ->
      {x[i], Nx.put_slice(x, [i, 0], x[0..1]), Enum.at(Nx.to_batched(x, 2), div(i, 2))}
    end

    visit.(1)
    size = NxShard.Runtime.Cache.size()

    for i <- 2..40,
        do: assert(Nx.to_list(elem(visit.(i), 0)) == [3.0 * i, 3.0 * i + 1, 3.0 * i + 2])

    assert NxShard.Runtime.Cache.size() == size
  end

  test "from_binary and to_binary copy nothing" do
    x = fresh({1000})
    assert address(Nx.from_binary(Nx.to_binary(x), :f32, backend: Backend)) == address(x)
    assert address(placed(x)) == address(x)
  end

  test "a tensor that is gone can still be inspected" do
    x = fresh({1000})
    Nx.backend_deallocate(x)
    assert inspect(x) =~ ~r/^#Nx.Tensor<\s+f32\[1000\].*\(deallocated or donated\)\s+>$/s
  end

  test "a misaligned binary works" do
    <<_, data::binary>> = <<0>> <> Nx.to_binary(Nx.iota({200}, type: :f64))
    assert Nx.to_number(Nx.sum(Nx.from_binary(data, :f64, backend: Backend))) == 19_900
  end

  test "every type goes there and back" do
    for type <- NxShard.RandomOps.types() do
      x = Nx.tensor([0, 1, 1], type: type)

      assert x |> Nx.backend_copy(Backend) |> Nx.reverse() |> Nx.backend_transfer() ==
               Nx.reverse(x)
    end
  end

  test "a deallocated tensor raises, and its copies and binaries live on" do
    x = fresh({300})
    {copy, sharded, binary} = {Nx.backend_copy(x, Backend), placed(x), Nx.to_binary(x)}
    assert {Nx.backend_deallocate(x), Nx.backend_deallocate(x)} == {:ok, :already_deallocated}

    for use <- [&Nx.to_binary/1, &Nx.add(&1, 1), &placed/1, &Nx.backend_transfer(&1, Backend)] do
      assert_raise ArgumentError, ~r/has been deallocated/, fn -> use.(x) end
    end

    assert Nx.to_binary(copy) == binary and Nx.to_binary(sharded) == binary
  end

  test "inspect shows the mesh and the sharding, unless told not to" do
    x = placed(Nx.tensor([1, 2]))

    assert inspect(x) ==
             "#Nx.Tensor<\n  s32[2]\n  NxShard.Backend<mesh: [data: 2], devices: [0, 1], dims: [[:data]]>\n  [1, 2]\n>"

    NxShard.Doctests.use_backend()
    assert inspect(x) == "#Nx.Tensor<\n  s32[2]\n  [1, 2]\n>"
  end

  test "a local pointer can be read back, and a bad one raises" do
    x = fresh({3000})
    pointer = Nx.to_pointer(x, mode: :local)
    assert_close(Nx.from_pointer(Backend, pointer, {:f, 32}, {3000}), x)

    assert_raise ArgumentError, ~r/cannot be read/, fn ->
      Nx.from_pointer(Backend, %{pointer | address: 8}, {:f, 32}, {3000})
    end

    assert_raise ArgumentError, ~r/expected a pointer to 8 bytes/, fn ->
      Nx.from_pointer(Backend, pointer, {:f, 32}, {2})
    end

    assert_raise ArgumentError, ~r/only gives :local pointers/, fn ->
      Nx.to_pointer(x, mode: :ipc)
    end
  end

  describe "a donated tensor" do
    @describetag :donation

    test "gives its memory to the result, and raises from then on" do
      for fun <- [&Nx.multiply(&1, 2), &Nx.put_slice(&1, [7, 0], Nx.tensor([[1.0]]))],
          opts <- [[], [mesh: Mesh.new(x: 3)]] do
        x = fresh({300, 300})
        {expected, place} = {fun.(x), address(x)}
        result = NxShard.jit_apply(fun, [donate(x)], opts)

        assert {address(result), result.donatable?} == {place, false}
        assert Nx.to_binary(result) == Nx.to_binary(expected)
        assert_raise ArgumentError, ~r/donated/, fn -> Nx.to_binary(x) end
      end
    end

    test "is not overwritten while anything still reads it" do
      seed(1)
      reference = random({190, 190})

      for fun <- [
            &Nx.transpose/1,
            &Nx.add(&1, Nx.reverse(&1)),
            &{Nx.negate(&1), Nx.sum(&1, axes: [0]), Nx.abs(&1)},
            &{Nx.negate(&1), &1},
            &NxShard.Models.softmax/1
          ] do
        expected = NxShard.jit_apply(fun, [reference])

        for _ <- 1..5 do
          x = Nx.add(Nx.backend_copy(reference, Backend), 0)
          assert_close(NxShard.jit_apply(fun, [donate(x)], random_options([x])), expected)
        end
      end
    end

    test "keeps its memory if another argument or tensor shares it" do
      x = fresh({100})
      copy = Nx.backend_copy(x, Backend)
      result = NxShard.jit_apply(&Nx.add(&1, Nx.reverse(&2)), [donate(x), x])
      assert Nx.to_list(result) == List.duplicate(99.0, 100)
      assert_close(copy, Nx.iota({100}, type: :f32))
    end

    test "survives an eager op, and a run that cannot start" do
      x = donate(fresh({2}))
      assert Nx.to_list(Nx.cumulative_sum(Nx.add(x, x))) == [0, 2]

      huge = &Nx.add(Nx.iota({4_000_000, 4_000_000}, type: :c128), &1[0])

      assert_raise RuntimeError, ~r/could not allocate/, fn ->
        NxShard.jit_apply(huge, [x], memory_limit: :infinity)
      end

      assert Nx.to_list(x) == [0, 1]
    end
  end
end
