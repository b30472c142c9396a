defmodule NxShard.Defn.Deferred do
  @moduledoc false
  # A tensor that is made each time Nx asks for it.

  @derive {Inspect, only: [:template]}
  defstruct [:template, :make]

  @type t :: %__MODULE__{template: Nx.Tensor.t(), make: (-> Nx.Tensor.t())}

  defimpl Nx.LazyContainer do
    def traverse(deferred, acc, fun), do: fun.(deferred.template, deferred.make, acc)
  end
end
