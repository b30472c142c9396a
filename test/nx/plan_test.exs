defmodule NxShard.PlanTest do
  use NxShard.Case, async: true

  alias NxShard.Models

  doctest NxShard

  defp f32(shape), do: Nx.template(shape, :f32)
  defp on(axes, specs, more \\ []), do: [mesh: Mesh.new(axes), input_shardings: specs] ++ more
  defp dims(shardings), do: Enum.map(shardings, & &1.dims)
  defp mlp_args, do: [f32({8, 16}), f32({16, 32}), f32({32, 16})]

  test "a Megatron MLP has exactly one all-reduce" do
    opts = on([data: 2, model: 2], [%{0 => :data}, %{1 => :model}, %{0 => :model}])
    plan = NxShard.explain(&Models.mlp/3, mlp_args(), opts)
    assert plan.collectives == [%{kind: :all_reduce, axes: [:model], bytes: 4 * 16 * 4}]
    assert dims(plan.outputs) == [[[:data], []]]
    assert plan.program =~ "f32[8/data, 16] partial sum/model"
  end

  test "a Megatron transformer block has two, as heads stay split through the reshapes" do
    specs = fn [name], _template ->
      if name in [:out, :down], do: %{0 => :model}, else: %{1 => :model}
    end

    opts = on([data: 2, model: 4], [%{0 => :data}, specs])
    args = [f32({2, 5, 8}), Models.block_params(8)]

    assert collectives(&Models.block/2, args, opts) == [
             all_reduce: [:model],
             all_reduce: [:model]
           ]
  end

  test "an elementwise chain is one loop, with no collective and no barrier" do
    plan = NxShard.explain(&Models.gelu/1, [f32({7, 9})], on([x: 2, y: 3], [%{0 => :x, 1 => :y}]))
    assert plan.collectives == []
    assert ["map 7/2x9/3 " <> _] = String.split(plan.kernels, "\n", trim: true)
  end

  test "shardings flow backward, onto inputs without a spec" do
    opts = on([model: 2], [:replicated, :auto, %{0 => :model}])
    plan = NxShard.explain(&Models.mlp/3, mlp_args(), opts)
    assert dims(plan.inputs) == [[[], []], [[], [:model]], [[:model], []]]

    plan =
      NxShard.explain(&Nx.transpose(Nx.exp(&1)), [f32({4, 6})],
        mesh: Mesh.new(x: 2),
        output_shardings: %{0 => :x}
      )

    assert {dims(plan.inputs), plan.collectives} == {[[[], [:x]]], []}
  end

  test "only open dimensions gain axes" do
    plan =
      NxShard.explain(
        &Nx.add/2,
        [f32({4, 4}), f32({4, 4})],
        on([x: 2, y: 2], [%{0 => :open}, %{0 => :x, 1 => :y}])
      )

    assert dims(plan.inputs) == [[[:x], []], [[:x], [:y]]]
  end

  test "a reshape hands each axis to the factor that it splits" do
    opts = on([x: 2, y: 2], [%{0 => [:x, :y]}])
    plan = NxShard.explain(&Nx.reshape(&1, {2, 4}), [f32({8})], opts)
    assert {dims(plan.outputs), plan.collectives} == {[[[:x], [:y]]], []}
  end

  test "each change of sharding takes its own collective" do
    move = fn from, to ->
      collectives(& &1, [f32({8, 8})], on([x: 2, y: 2], [from], output_shardings: to))
    end

    assert move.(%{0 => :x}, :replicated) == [all_gather: [:x]]
    assert move.(%{0 => :x}, %{1 => :x}) == [all_to_all: [:x]]
    assert move.(%{0 => :x}, %{0 => :y}) == [collective_permute: [:x, :y]]
    assert move.(%{0 => :x}, %{0 => [:x, :y]}) == []
  end

  test "a mesh axis of size 1 needs no collective" do
    assert collectives(&Nx.sum/1, [f32({8})], on([x: 1, y: 2], [%{0 => :x}])) == []
  end

  test ":auto splits a large op, and leaves a small one" do
    output = fn shapes ->
      NxShard.explain(&Nx.dot/2, Enum.map(shapes, &f32/1), mesh: Mesh.new(x: 2, y: 2)).outputs
    end

    assert dims(output.([{256, 256}, {256, 256}])) == [[[:x], [:y]]]
    assert dims(output.([{8, 256}, {256, 8192}])) == [[[], [:x, :y]]]
    assert dims(output.([{8, 8}, {8, 8}])) == [[[], []]]
  end

  defn repeated_product(x, w) do
    {x, _w, _i} = while({x, w, i = 0}, i < 3, do: {Nx.tanh(Nx.dot(x, w)), w, i + 1})
    x
  end

  test "a loop carries shardings, and does not carry what it never changes" do
    plan =
      NxShard.explain(
        &repeated_product/2,
        [f32({8, 4}), f32({4, 4})],
        on([x: 2], [%{0 => :x}, :replicated])
      )

    assert {dims(plan.outputs), plan.collectives} == {[[[:x], []]], []}
    assert plan.program =~ ~r/= while .* f32\[8\/x, 4\], s32\[\]\n/
  end

  test "batches stay split through convolutions, pooling, sorts and lookups" do
    fun = fn x, kernel, table, ids ->
      {x
       |> Nx.conv(kernel, padding: :same)
       |> Nx.window_max({1, 1, 2, 2})
       |> Nx.sort(axis: 3)
       |> Nx.cumulative_sum(axis: 1), Nx.take(table, ids)}
    end

    args = [f32({5, 2, 6, 6}), f32({3, 2, 3, 3}), f32({9, 4}), Nx.template({5}, :s32)]

    plan =
      NxShard.explain(fun, args, on([x: 2], [%{0 => :x}, :replicated, :replicated, %{0 => :x}]))

    assert {dims(plan.outputs), plan.collectives} == {[[[:x], [], [], []], [[:x], []]], []}
  end

  test "dead code and common subexpressions go" do
    fun = fn x -> elem({Nx.sin(x), Nx.add(Nx.exp(x), Nx.exp(x))}, 1) end

    assert NxShard.explain(fun, [f32({3})], on([x: 2], [%{0 => :x}])).program == """
           %0 = input       f32[3/x]
           %1 = exp %0      f32[3/x]
           %2 = add %1, %1  f32[3/x]
           return %2
           """
  end

  test "a plan prints as a table" do
    args = [f32({64, 256}), f32({256, 64})]
    plan = NxShard.explain(&Nx.dot/2, args, on([data: 2], [%{1 => :data}, %{0 => :data}]))
    assert plan.peak_bytes > 2 * 65_536 + 3 * 16_384

    assert String.replace(inspect(plan), ~r/memory: .*/, "memory: _") == """
           #NxShard.Plan<
             mesh: [data: 2], devices: [0, 1]
             %0 = input                               f32[64, 256/data]
             %1 = input                               f32[256/data, 64]
             %2 = dot %0, %1 labels=[[0, 2], [2, 1]]  f32[64, 64] partial sum/data
             %3 = all_reduce/data %2                  f32[64, 64]                   16.0 KiB for dot
             return %3
             collectives: 1, 16.0 KiB on a device
             work by device: 55% 45%
             barriers: 1, and the busiest device has 1.10 times a fair share
             peak memory: _
           >\
           """
  end
end
