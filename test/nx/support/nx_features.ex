defmodule NxShard.NxFeatures do
  @moduledoc "Lets the tests run on every supported Nx. A test that needs a feature has its tag."

  import Nx.Defn

  def lacking do
    present = [
      donation: exports?(Nx, :donatable, 1),
      tokens: exports?(Nx.Defn.Kernel, :create_token, 0),
      # They came together with `io_call`. `NxShard.NxVersionsTest` checks that for two of them.
      mended_gradients: exports?(Nx, :io_call, 2)
    ]

    for {feature, false} <- present, do: feature
  end

  @doc "`io_call/2`, which was called `hook/2` before Nx 1.0."
  deftransform(spy(value, name_or_function), do: call_hook([value, name_or_function]))
  deftransform(spy(value, name, default), do: call_hook([value, name, default]))

  defp call_hook(args),
    do: apply(Nx.Defn.Kernel, if(exports?(Nx, :io_call, 2), do: :io_call, else: :hook), args)

  @doc "Marks the tensor for donation, where Nx can."
  def donate(tensor),
    do: if(exports?(Nx, :donatable, 1), do: apply(Nx, :donatable, [tensor]), else: tensor)

  defp exports?(module, name, arity),
    do: function_exported?(Code.ensure_loaded!(module), name, arity)
end
