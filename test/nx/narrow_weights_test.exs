defmodule NxShard.NarrowWeightsTest do
  use ExUnit.Case, async: true

  @compile {:no_warn_undefined, [Axon, Axon.ModelState, Axon.Quantization]}

  defp waves(shape), do: NxShard.jit_apply(fn -> Nx.sin(Nx.iota(shape)) end, [])

  defp peak_bytes(fun, args),
    do: NxShard.explain(fun, args, mesh: Nx.Defn.Mesh.new(x: 1)).peak_bytes

  test "a matmul writes out no copy of narrow weights" do
    for type <- [:bf16, :f16, :f8, :s8, :u8], rows <- [1, 50] do
      args = [Nx.template({rows, 2048}, :f32), Nx.template({2048, 2048}, type)]
      assert peak_bytes(&Nx.dot/2, args) < 2048 * 2048 * 3
    end
  end

  @tag :axon
  test "Axon.Quantization's weights are read as they are stored" do
    model = "x" |> Axon.input(shape: {nil, 1024}) |> Axon.dense(2048)
    x = waves({2, 1024})
    {init, predict} = Axon.build(model, compiler: NxShard)
    params = init.(x, Axon.ModelState.empty())

    {quantized, narrow} =
      Nx.with_default_backend(NxShard.Backend, fn -> Axon.Quantization.quantize(model, params) end)

    {_init, predict_narrow} = Axon.build(quantized, compiler: NxShard)
    assert peak_bytes(predict_narrow, [narrow, x]) < 1024 * 2048 * 2

    for _call <- 1..3,
        do: NxShard.Case.assert_close(predict_narrow.(narrow, x), predict.(params, x), 0.02)
  end
end
