defmodule NxShard.NxVersionsTest do
  # What NxShard relies on in Nx, and what differs between its versions.
  use NxShard.Case, async: true

  alias NxShard.Defn.Adapter

  test "a node that Nx may add later is refused with its name and Nx's version" do
    version = Application.spec(:nx, :vsn)

    for {op, args} <- [
          teleport: &[&1],
          checkpoint: &[&1, &1, fn x -> x end]
        ] do
      invent = fn x -> Map.update!(Nx.exp(x), :data, &%{&1 | op: op, args: args.(x)}) end
      error = assert_raise ArgumentError, fn -> NxShard.jit_apply(invent, [1.0]) end
      assert error.message =~ "node #{inspect(op)} with" and error.message =~ "Nx #{version} made"
    end
  end

  deftransformp report(x) do
    {:current_stacktrace, frames} = Process.info(self(), :current_stacktrace)
    send(self(), {:tracing, frames |> Enum.take(8) |> Enum.find_value(&Adapter.tracing/1)})
    x
  end

  defn in_while(x), do: while(x, x < 3, do: report(x) + 1)
  defn in_range(x), do: while(x, _i <- 1..3, do: report(x) + 1)
  defn in_cond(x), do: if(x < 3, do: report(x), else: -x)
  defn in_grad(x), do: grad(x, fn x -> custom_grad(x, [x], &[report(&1)]) end)

  test "the stack shows which construct Nx is tracing" do
    for {construct, fun} <- [
          while: &in_while/1,
          while: &in_range/1,
          cond: &in_cond/1,
          grad: &in_grad/1
        ] do
      NxShard.jit_apply(fun, [1.0])
      assert_received {:tracing, ^construct}
    end
  end

  test "any count of 2- and 4-bit elements can be shown" do
    for {type, values} <- [u2: [3, 0, 1], s2: [-2, 1, 0], u4: [15, 0, 7], s4: [-8, 7, 1]] do
      x = Nx.as_type(Nx.tensor(values, backend: NxShard.Backend), type)
      assert inspect(x) =~ "#{type}[3]" and inspect(x) =~ inspect(values, charlists: :as_lists)
    end
  end

  test "an index of 4 bits that is out of range is named" do
    take = fn x, indices -> Nx.take(x, Nx.as_type(indices, :u4)) end

    assert_raise ArgumentError, ~r/index 9 is out of bounds/, fn ->
      NxShard.jit_apply(take, [Nx.iota({4}), Nx.tensor([1, 9, 2])], check_indices: true)
    end
  end

  defn twice(x, fun) do
    {x, _i} = while({x, i = 0}, i < 2, do: {fun.(x, i), i + 1})
    x
  end

  defn turn(x, i), do: Nx.stack([x[1] * (i + 1), x[0] * x[0]])
  defn looped(x), do: twice(x, &turn/2)[0]
  defn largest_eigenvalue(a), do: elem(Nx.LinAlg.eigh(a), 0)[0]

  defp evaluates_to?(fun, x, expected) do
    Nx.to_number(Nx.all_close(Nx.Defn.jit_apply(fun, [x]), expected, atol: 1.0e-3)) == 1
  rescue
    ArgumentError -> false
  end

  # The docs warn of these, and must change if a release mends them.
  test "gradients through while and eigh are right from Nx 1.0 on, and wrong before in the Evaluator too" do
    for {fun, x, right} <- [
          {&looped/1, Nx.tensor([3.0, 5.0]), Nx.tensor([12.0, 0.0])},
          {&largest_eigenvalue/1, Nx.tensor([[2.0, 1.0], [1.0, 2.0]]), Nx.broadcast(0.5, {2, 2})}
        ] do
      gradient = &Nx.Defn.grad(&1, fun)

      if :mended_gradients in lacking() do
        refute evaluates_to?(gradient, x, right)
      else
        assert_close(NxShard.jit_apply(gradient, [x]), right)
      end
    end
  end
end
