defmodule NxShard.MLIR.ShardingsTest do
  use ExUnit.Case, async: true

  import NxShard.MLIRText

  alias Nx.Defn.Mesh
  alias NxShard.{JaxCase, MLIR}

  @type_ "tensor<8x8xf32>"

  defp plan(shardings, body, opts \\ []) do
    params =
      Enum.zip_with(~w(%a %b), shardings, fn
        name, nil -> "#{name}: T"
        name, "{" <> _ = tiling -> ~s(#{name}: #{@type_} {mhlo.sharding = "#{tiling}"})
        name, dims -> "#{name}: T {sdy.sharding = #sdy.sharding<@mesh, #{dims}>}"
      end)

    text = program(Enum.join(params, ", "), body, "T")
    text |> String.replace(~r/\bT\b(?!\()/, @type_) |> MLIR.parse!() |> MLIR.explain(opts)
  end

  defp sum(shardings), do: dims(plan(shardings, "%r = stablehlo.add %a, %b : T"))
  defp dims(plan), do: Enum.map(plan.inputs ++ plan.outputs, & &1.dims)

  test "only an open dimension gains axes, after its own" do
    assert hd(sum([~s([{"x", ?}, {}]), ~s([{"x", "y"}, {}])])) == [~w(x y), []]
    assert hd(sum([~s([{"x"}, {?}]), ~s([{"x", "y"}, {}])])) == [~w(x), []]
    assert hd(sum([nil, ~s([{}, {"y"}])])) == [[], ~w(y)]
  end

  test "a replicated axis splits nothing" do
    assert hd(sum([~s([{?}, {?}], replicated={"y"}), ~s([{"x"}, {"y"}])])) == [~w(x), []]
  end

  test "the lower priority spreads first, for each dimension" do
    assert List.last(sum([~s([{"x"}p1, {}]), ~s([{}, {"x"}p0])])) == [[], ~w(x)]
    assert List.last(sum([~s([{"x"}p0, {}]), ~s([{}, {"x"}p1])])) == [~w(x), []]
    assert List.last(sum([~s([{"x"}p2, {"y"}]), ~s([{"y"}p1, {"x"}p1])])) == [~w(x), ~w(y)]
    assert hd(sum([~s([{"x"}p1, {?}]), ~s([{}, {"x"}])])) == [~w(x), []]
  end

  test "a sub-axis is honoured if it is a whole axis, and otherwise ends the split" do
    assert hd(sum([~s|[{"y":(1)4}, {}]|, nil])) == [~w(y), []]
    assert hd(sum([~s|[{"x", "y":(1)2}, {"y":(2)2}]|, nil])) == [~w(x), []]
  end

  test "another mesh's axes are translated" do
    other = ~s(%r = sdy.reshard %a <mesh<["all"=8]>, [{}, {"all"}]> : T)
    assert List.last(dims(plan(["[{}, {}]"], other))) == [[], ~w(x y)]
  end

  test "constraints, reshards and annotated ops bind their result" do
    for op <- [
          ~s(sdy.sharding_constraint %a <@mesh, [{}, {"x"}]>),
          ~s(sdy.reshard %a <mesh<["x"=2, "y"=4]>, [{}, {"x"}]>),
          ~s(sdy.all_to_all [{"x"}: 0->1] %a out_sharding=<@mesh, [{}, {"x"}]>),
          ~s(stablehlo.abs %a {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {"x"}]>]>})
        ] do
      plan = plan([~s([{"x"}, {}])], "%r = #{op} : T")

      assert {List.last(dims(plan)), plan.collectives} ==
               {[[], ~w(x)], [%{kind: :all_to_all, axes: ["x"], bytes: 128}]}
    end
  end

  test "an unused constraint binds its operand" do
    body = ~s(%c = sdy.sharding_constraint %a <@mesh, [{"y"}, {}]> : T\n%r = stablehlo.abs %a : T)
    assert dims(plan([nil], body)) == [[~w(y), []], [~w(y), []]]
  end

  test "a group ties values that no op does" do
    plan = MLIR.explain(MLIR.parse!(JaxCase.text("test/fixtures/jax/cases/sharding_group")))
    assert {dims(plan), plan.collectives} == {[[~w(y), ~w(x)], [~w(y), ~w(x)]], []}
  end

  test "a partly manual region leaves its other axes to propagation" do
    text = JaxCase.text("test/fixtures/corpus/cases/shard_map_partial_manual")

    assert MLIR.explain(MLIR.parse!(text)).collectives == [
             %{kind: :all_reduce, axes: ["x"], bytes: 64}
           ]
  end

  test "deeply nested loops beside a manual region compile" do
    loops =
      Enum.reduce(40..1//-1, "%w41 = stablehlo.abs %i40 : T", fn depth, inner ->
        """
        %w#{depth} = stablehlo.while(%i#{depth} = %i#{depth - 1}) : T
        cond { stablehlo.return %p : tensor<i1> } do { #{inner} stablehlo.return %w#{depth + 1} : T }
        """
      end)

    body = """
    %p = stablehlo.constant dense<false> : tensor<i1>
    %i0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>]
      manual_axes={"x"} (%v: tensor<4x8xf32>) { sdy.return %v : tensor<4x8xf32> } : (T) -> T
    #{loops} %r = stablehlo.abs %w1 : T
    """

    assert List.last(dims(plan([nil], body))) == [~w(x), []]
  end

  test "the older strings imply a mesh" do
    plan = MLIR.explain(MLIR.parse!(JaxCase.text("test/fixtures/jax/cases/older_shardings")))
    assert plan.mesh.shape == {2, 4}
    assert Enum.take(dims(plan), 2) == [[[0], []], [[], [1]]]
    assert Enum.take(dims(plan), -2) == [[[], [1]], [[1, 0], []]]

    assert hd(sum(["{devices=[4,2]0,4,1,5,2,6,3,7}", nil])) == [~w(y), ~w(x)]
    assert hd(sum(["{replicated}", ~s([{"x"}, {}])])) == [[], []]
    assert hd(sum(["{devices=[4,2]7,1,2,3,4,5,6,0}", ~s([{"x"}, {}])])) == [~w(x), []]
  end

  test "the mesh is the program's, unless another is given or it is stripped" do
    mesh = Mesh.new([a: 2, b: 4], device_ids: 8..15)
    explain = &plan([~s([{"y"}, {}])], "%r = stablehlo.abs %a : T", &1)
    assert explain.([]).mesh == Mesh.new([{"x", 2}, {"y", 4}])
    assert explain.(mesh: mesh).outputs == [%NxShard.Sharding{mesh: mesh, dims: [[:b], []]}]
    assert explain.(shardings: :strip).mesh.device_ids == [0]

    text =
      String.replace(
        program("%r: tensor<f32>", "", "tensor<f32>"),
        "4]>",
        "1], device_ids=[1, 0]>"
      )

    assert MLIR.parse!(text).mesh.device_ids == [1, 0]
  end
end
