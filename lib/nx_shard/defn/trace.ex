defmodule NxShard.Defn.Trace do
  @moduledoc false
  # The first level of the compile cache: a function at given templates, as a simplified graph.

  alias Nx.Defn.Composite
  alias NxShard.Cache
  alias NxShard.Defn.Lower
  alias NxShard.IR.{Expr, Graph, Linearize}
  alias NxShard.Passes.Simplify

  defstruct [:id, :graph, :used, :output]

  @typedoc """
  `used` are the positions of the inputs that the graph reads. `output` is the result with templates
  for tensors. The graph is kept as a binary, which a cache hit does not copy.
  """
  @type t :: %__MODULE__{
          id: reference(),
          graph: binary(),
          used: [non_neg_integer()],
          output: term()
        }

  @doc "`key` identifies the function. `vars` and `fun` are as Nx passes them to a compiler."
  @spec fetch(term(), [term()], ([term()] -> term())) :: t()
  def fetch(key, vars, fun) do
    templates = Enum.map(vars, &Composite.traverse(&1, fn tensor -> %{tensor | data: nil} end))
    Cache.fetch({:trace, key, code_version(key), templates}, fn -> new(vars, fun) end)
  end

  # Unlike a closure, `&Module.function/1` stays equal to itself when the module is recompiled.
  defp code_version(fun) when is_function(fun) do
    with {:type, :external} <- Function.info(fun, :type),
         {:module, module} <- Code.ensure_loaded(elem(Function.info(fun, :module), 1)) do
      module.module_info(:md5)
    end
  end

  defp code_version(_key), do: nil

  @spec new([term()], ([term()] -> term())) :: t()
  def new(vars, fun) do
    params =
      for var <- vars |> Composite.flatten_list() |> Enum.sort_by(& &1.data.args) do
        Expr.parameter(var.type, Nx.devectorize(var).shape)
      end

    {output, leaves} =
      Composite.traverse(fun.(vars), [], &{%{&1 | data: nil, donatable?: false}, [&1 | &2]})

    graph = params |> Linearize.run(Lower.scope(Enum.reverse(leaves), params)) |> Simplify.run()
    read = MapSet.new(Graph.uses(graph))

    used =
      for {param, position} <- Enum.with_index(graph.body.params), param in read, do: position

    %__MODULE__{id: make_ref(), graph: :erlang.term_to_binary(graph), used: used, output: output}
  end

  @spec graph(t()) :: Graph.t()
  def graph(trace), do: :erlang.binary_to_term(trace.graph)

  @doc "Picks from a list with an entry for each input those of the used ones."
  @spec take_used([entry], t()) :: [entry] when entry: term()
  def take_used(entries, trace), do: take(entries, trace.used, 0)

  defp take(_entries, [], _position), do: []
  defp take([entry | entries], [at | used], at), do: [entry | take(entries, used, at + 1)]
  defp take([_entry | entries], used, at), do: take(entries, used, at + 1)
end
