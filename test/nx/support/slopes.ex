defmodule NxShard.Slopes do
  @moduledoc "Checks gradients against central differences of NxShard's own forward pass, in f64."

  import NxShard.Case

  alias Nx.Defn.Composite

  @doc "A scalar that depends on every element of the results, each in another way."
  def mix(results) do
    [results]
    |> Composite.flatten_list()
    |> Enum.map(&Nx.devectorize(&1, keep_names: false))
    |> Enum.flat_map(&if(Nx.Type.complex?(&1.type), do: parts(&1), else: [&1]))
    |> Enum.map(&Nx.sum(Nx.sin(Nx.add(&1, Nx.iota(&1.shape)))))
    |> Enum.reduce(&Nx.add/2)
  end

  # Nx's gradient of `imag` is 0.
  defp parts(z), do: [Nx.real(z), Nx.real(Nx.multiply(z, Complex.new(0, -1)))]

  @doc "The gradient of `loss` must give its slope at `x` along `direction`. `opts` go to the gradient's call."
  def assert_slope(loss, x, direction, opts \\ []) do
    {tolerance, opts} = Keyword.pop(opts, :tolerance, 1.0e-6)
    {context, opts} = Keyword.pop(opts, :context, "")
    step = Nx.multiply(direction, Nx.f64(1.0e-6))
    rise = Nx.subtract(run(loss, Nx.add(x, step)), run(loss, Nx.subtract(x, step)))
    # Nx leaves the gradient complex if a step on the way was.
    terms = Nx.multiply(Nx.real(run(&Nx.Defn.grad(&1, loss), x, opts)), direction)

    # The terms may cancel, so errors are measured against their sizes.
    size = Nx.sum(Nx.abs(terms))

    assert_close(
      Nx.stack([Nx.sum(terms), size]),
      Nx.stack([Nx.divide(rise, Nx.f64(2.0e-6)), size]),
      tolerance,
      "#{context} #{inspect(opts)}"
    )
  end

  defp run(fun, x, opts \\ []),
    do: fun |> NxShard.jit_apply([x], opts) |> Nx.backend_copy(Nx.BinaryBackend)
end
