defmodule NxShard.TransposedConvTest do
  use NxShard.Case, async: true

  setup do
    seed(1)
    :ok
  end

  # The same convolution, with the zeros written out.
  defp with_zeros(x, kernel, opts) do
    {spacings, opts} = Keyword.pop!(opts, :input_dilation)
    {padding, opts} = Keyword.pop!(opts, :padding)
    amounts = Enum.zip_with(padding, spacings, fn {low, high}, d -> {low, high, d - 1} end)
    x |> Nx.pad(0, [{0, 0, 0}, {0, 0, 0} | amounts]) |> Nx.conv(kernel, opts)
  end

  defp random_dimension do
    [length, size, spacing] = [Enum.random(1..6), Enum.random(1..7), Enum.random(1..6)]
    [stride, dilation] = for _ <- 1..2, do: Enum.random([1, 1, 1, 2, 3, 4])
    {low, high} = padding = {Enum.random(-2..8), Enum.random(-2..8)}

    if low + (length - 1) * spacing + high >= (size - 1) * dilation,
      do: [length, size, spacing, stride, dilation, padding],
      else: random_dimension()
  end

  defp random_conv(rank) do
    [lengths, sizes | values] = Enum.zip_with(for(_ <- 1..rank, do: random_dimension()), & &1)
    opts = Enum.zip([:input_dilation, :strides, :kernel_dilation, :padding], values)
    {groups, features} = Enum.random(batch_group_size: 4, feature_group_size: 2)
    shapes = [[2, 4 | lengths], [4, features | sizes]]
    {Enum.map(shapes, &random(List.to_tuple(&1))), [{groups, 2} | opts]}
  end

  test "agrees with the zeros written out, in any rank, on any mesh" do
    for rank <- List.duplicate(1, 40) ++ List.duplicate(2, 12) ++ [3, 3] do
      {args, opts} = random_conv(rank)
      expected = NxShard.jit_apply(&with_zeros(&1, &2, opts), args)
      got = NxShard.jit_apply(&Nx.conv(&1, &2, opts), args, random_options(args))
      assert_close(got, expected, 1.0e-5, inspect({args, opts}))
    end
  end

  test "has the gradients of the zeros written out" do
    args = [random({2, 8, 9, 7}), random({6, 8, 4, 3})]

    for spacings <- [[2, 2], [3, 5]] do
      opts = [input_dilation: spacings, padding: [{2, 2}, {2, 1}]]

      [got, expected] =
        for conv <- [&Nx.conv/3, &with_zeros/3] do
          loss = fn {x, kernel} -> x |> conv.(kernel, opts) |> Nx.sin() |> Nx.sum() end
          NxShard.jit_apply(&Nx.Defn.grad({&1, &2}, loss), args)
        end

      assert_close(got, expected)
    end
  end

  test "a NaN reaches only the outputs whose windows hold it" do
    x = Nx.tensor([[[1, 2, :nan, 4, 5]]])
    conv = &Nx.conv(&1, &2, input_dilation: [2], padding: [{2, 2}])
    assert_agrees(conv, [x, Nx.tensor([[[1.0, 2.0, 3.0]]])])
  end

  test "neither the graph nor its products grow with the zeros" do
    for spacing <- [4, 256] do
      conv = &Nx.conv(&1, &2, input_dilation: [spacing], padding: [{2 * spacing, spacing}])
      args = [Nx.template({1, 8, 100}, :f32), Nx.template({1, 8, 4 * spacing}, :f32)]
      program = NxShard.explain(conv, args, mesh: Mesh.new(x: 1)).program
      assert length(String.split(program, " = dot ")) == 2
      assert program =~ "f32[1, 1, 8, 4, #{spacing}]"
    end
  end
end
