defmodule NxShard.Defn.Repeat do
  @moduledoc false
  # A process keeps the last few calls that it has prepared, and runs one again if all that went into
  # it is the same. Otherwise a tiny call would spend most of its time on options and placements.

  alias Nx.Defn.Composite
  alias NxShard.Backend
  alias NxShard.Defn.{Adapter, Placement, Prepared, Trace}
  alias NxShard.Runtime.{Cache, Cores}

  @typep input :: Nx.Tensor.t() | (-> Nx.Tensor.t())

  @doc "All that a call depends on, but for how its inputs are placed."
  @spec key(function(), [term()], keyword()) :: term()
  def key(fun, vars, opts),
    do: {fun, Trace.code_version(fun), templates(vars), opts, Cores.setting()}

  defp templates([]), do: []
  defp templates([%Nx.Tensor{} = var | vars]), do: [%{var | data: nil} | templates(vars)]

  defp templates([var | vars]),
    do: [Composite.traverse(var, &%{&1 | data: nil}) | templates(vars)]

  @doc "Returns `prepared`. `inputs` are the used ones."
  @spec keep(Prepared.t(), term(), Trace.t(), Placement.t(), [Nx.Tensor.t()]) :: Prepared.t()
  def keep(prepared, key, trace, placement, inputs) do
    id = placement.mesh && trace.id
    arrivals = Enum.map(inputs, &Placement.arrival(&1, id))
    Cache.derive(key, {prepared, trace.used, arrivals, id}, [prepared.runner], [trace])
    prepared
  end

  @doc "For a new call it gives `inputs` back, such that none is made a second time."
  @spec run(term(), [input()]) :: {:ok, term()} | {:new, [input()]}
  def run(key, inputs) do
    case Cache.recall(key) do
      {prepared, used, arrivals, id} ->
        made = take(inputs, used, 0)

        case data(made, arrivals, id) do
          nil -> {:new, put_back(inputs, Map.new(Enum.zip(used, made)))}
          data -> {:ok, Prepared.run(prepared, data)}
        end

      nil ->
        {:new, inputs}
    end
  end

  defp put_back(inputs, made),
    do: Enum.with_index(inputs, &if(tensor = made[&2], do: fn -> tensor end, else: &1))

  defp take(_inputs, [], _at), do: []

  defp take([input | inputs], [at | used], at),
    do: [if(is_function(input), do: input.(), else: input) | take(inputs, used, at + 1)]

  defp take([_unused | inputs], used, at), do: take(inputs, used, at + 1)

  # Is nil unless the inputs arrive as they did.
  defp data([], [], _id), do: []

  defp data([%{data: %Backend{placed?: false, buffer: data}} | inputs], [nil | arrivals], nil),
    do: with(others when others != nil <- data(inputs, arrivals, nil), do: [data | others])

  defp data([input | inputs], [arrival | arrivals], id) do
    others = if Placement.arrival(input, id) == arrival, do: data(inputs, arrivals, id)
    others && [Backend.data(input) | others]
  end

  @doc """
  `NxShard.jit_apply/2`. Nx takes as long to make parameters of the arguments as a tiny program does
  to run, so a repeated call of plain tensors goes round it.
  """
  @spec apply(function(), [term()], module()) :: term()
  def apply(fun, args, compiler) do
    with true <- tensors?(args) and Adapter.compiler() == nil,
         [] <- :lists.keydelete(:compiler, 1, Nx.Defn.default_options()),
         {:ok, result} <- run(key(fun, args, hooks: %{}), args) do
      result
    else
      _other -> Nx.Defn.jit_apply(fun, args, compiler: compiler)
    end
  end

  defp tensors?([%Nx.Tensor{} | args]), do: tensors?(args)
  defp tensors?(others), do: others == []
end
