defmodule NxShard.GrowthTest do
  # Work is counted in the VM's reductions, which do not depend on the machine. They do count garbage
  # collections, which another test can force by purging a module, so these run alone.
  use NxShard.Case

  alias NxShard.Growth

  defp reductions(fun) do
    task = Task.async(fn -> fun.() && Process.info(self(), :reductions) end)
    elem(Task.await(task, :infinity), 1)
  end

  defp work(name, size) do
    {fun, args, opts} = Growth.program(name, size)
    reductions(fn -> NxShard.jit_apply(fun, args, opts) end)
  end

  for {names, size} <- [{Growth.wide(), 500}, {Growth.deep(), 200}], name <- names do
    test "#{name}: four times the size is about four times the work" do
      assert work(unquote(name), 4 * unquote(size)) < 5 * work(unquote(name), unquote(size))
    end
  end

  test "a large compilation leaves the caller's heap as it was" do
    {fun, args, opts} = Growth.program(hd(Growth.wide()), 5001)
    before = Process.info(self(), :min_heap_size)
    NxShard.jit_apply(fun, args, opts)
    assert Process.info(self(), :min_heap_size) == before
  end

  test "small ones agree with the Evaluator" do
    for name <- (Growth.wide() ++ Growth.deep()) -- [:manual_loops, :manual_conds] do
      {fun, args, opts} = Growth.program(name, 9)
      assert_agrees(fun, args, opts)
    end
  end

  test "nests in a manual region do on each device what they do alone" do
    for {name, alone} <- [manual_loops: &Growth.gathering/2, manual_conds: &Growth.conds/2] do
      {fun, _args, []} = Growth.program(name, 5)
      halves = [Nx.tensor([-3.0, 1.0]), Nx.tensor([2.0, 5.0])]
      expected = Nx.concatenate(Enum.map(halves, &alone.(&1, depth: 5)))
      assert_close(NxShard.jit_apply(fun, [Nx.concatenate(halves)]), expected)
    end
  end

  defn twice(x), do: while(x, _step <- 1..2, do: x + 1)

  test "an axis that is named like those of Nx's factorisations costs little" do
    [plain, named] =
      for name <- [:rows, :vector] do
        x = Nx.iota({2, 3, 3}, names: [name, nil, nil], type: :f32)
        fun = &twice(Enum.reduce(1..2000, &1, fn _, x -> Nx.sin(x) end))
        reductions(fn -> NxShard.jit_apply(fun, [x]) end)
      end

    assert named < 2 * plain
  end

  test "an eager op with many operands" do
    x = Nx.iota({3}, backend: NxShard.Backend)
    [few, many] = for n <- [1000, 4000], do: reductions(fn -> Nx.stack(List.duplicate(x, n)) end)
    assert many < 5 * few
  end

  test "many operands are joined in order, whatever their types and lengths" do
    parts =
      for i <- 1..300,
          do: Nx.iota({2, rem(i, 3) + 1}, type: Enum.at([:u8, :f32], div(i, 200))) |> Nx.add(i)

    ours = Enum.map(parts, &Nx.backend_copy(&1, NxShard.Backend))
    assert_close(Nx.concatenate(ours, axis: 1), Nx.concatenate(parts, axis: 1))
    [ours, parts] = for list <- [ours, parts], do: Enum.map(list, & &1[[.., 0]])
    assert_close(Nx.stack(ours, axis: 1, name: :part), Nx.stack(parts, axis: 1, name: :part))
  end

  # A copy of the array for each piece would be 256 times.
  describe "the gradient of many pieces of an array takes a few times its memory" do
    for {name, piece} <- [
          rows: quote(do: & &1[&2]),
          columns: quote(do: &Nx.transpose(&1)[&2]),
          "strided slices": quote(do: &Nx.slice(&1, [&2, 0], [1, 256], strides: [1, 2])),
          "overlapping windows": quote(do: &Nx.sum(&1[&2..min(&2 + 2, 255)], axes: [0])),
          "rows of a reshape": quote(do: &Nx.reshape(&1, {512, 128})[2 * &2]),
          lookups: quote(do: &Nx.take(&1, Nx.tensor([&2, 255 - &2, &2])))
        ] do
      test "#{name}" do
        loss = fn xs, count ->
          piece = unquote(piece)
          0..(count - 1) |> Enum.reduce(0, &Nx.tanh(Nx.add(&2, piece.(xs, &1)))) |> Nx.sum()
        end

        seed(1)
        xs = random({256, 256})
        gradient = fn count -> &Nx.Defn.grad(&1, fn xs -> loss.(xs, count) end) end
        assert NxShard.jit_apply(gradient.(256), [xs], memory_limit: 16 * Nx.byte_size(xs))
        assert_agrees_sharded(gradient.(5), [xs], count: 3)
      end
    end

    test "writes, one after another" do
      write = &Nx.put_slice(&2, [&1 + 1, 0], Nx.tanh(&2[&1..&1]))

      gradient = fn count ->
        &Nx.Defn.grad(&1, fn xs -> Nx.sum(Enum.reduce(0..count, xs, write)) end)
      end

      seed(2)
      xs = Nx.template({256, 4096}, :f32)
      plan = NxShard.explain(gradient.(254), [xs])
      refute plan.kernels =~ ~r/map 256\S*x4096\S* add/
      assert length(Regex.scan(~r/copy 256\S*x4096/, plan.kernels)) < 5
      xs = Nx.iota(xs.shape, type: :f32, backend: NxShard.Backend)
      assert NxShard.jit_apply(gradient.(254), [xs], memory_limit: 16 * Nx.byte_size(xs))
      assert_agrees_sharded(gradient.(38), [random({40, 3})])
    end
  end
end
