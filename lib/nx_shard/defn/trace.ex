defmodule NxShard.Defn.Trace do
  @moduledoc false
  # The first level of the compile cache: a function at given templates, as a simplified graph.

  alias Nx.Defn.Composite
  alias NxShard.Defn.{Adapter, Host, Lower, Specs}
  alias NxShard.IR.{Expr, Graph, Linearize, Uses}
  alias NxShard.Passes.Manual
  alias NxShard.Passes.Optimize.Simplify
  alias NxShard.Plan.Names
  alias NxShard.Runtime.{Cache, Heap}

  defstruct [:id, :function, :source, :used, :output, :mesh]

  @max_nesting 2048

  @typedoc """
  `used` are the positions of the inputs that the graph reads. `output` is the result with templates
  for tensors. `source` is a binary, which a cache hit does not copy. `mesh` is that of its manual regions.
  """
  @type t :: %__MODULE__{
          id: reference(),
          function: mfa(),
          source: binary(),
          used: [non_neg_integer()],
          output: term(),
          mesh: Nx.Defn.Mesh.t() | nil
        }

  @typedoc "The graph, and what it was traced from."
  @type source :: %{graph: Graph.t(), templates: [term()], options: Lower.options()}

  @doc "`key`, `vars` and `fun` are as Nx passes them to a compiler."
  @spec fetch(function(), [term()], ([term()] -> term()), Lower.options()) :: t()
  def fetch(key, vars, fun, options) do
    Cache.fetch({:trace, key, code_version(key), Enum.map(vars, &signature/1), options}, fn ->
      new(name(key), vars, fun, options)
    end)
  end

  # A template, in a form that is quick to hash.
  defp signature(%Nx.Tensor{} = t),
    do: [t.type, t.shape, t.names, t.vectorized_axes, Adapter.donatable?(t)]

  defp signature(container), do: Composite.traverse(container, &signature/1)

  # Each keeps its position among the inputs, which need not be its place in its container.
  defp templates(vars),
    do: Enum.map(vars, &Composite.traverse(&1, fn var -> %{var | data: var.data.args} end))

  @doc "Unlike a closure, `&Module.function/1` stays equal to itself when the module is recompiled."
  @spec code_version(function()) :: binary() | nil
  def code_version(fun) do
    if :erlang.fun_info(fun, :type) == {:type, :external},
      do: elem(:erlang.fun_info(fun, :module), 1).module_info(:md5)
  rescue
    # Calling the function gives the better error.
    UndefinedFunctionError -> nil
  end

  # Nx wraps a function that is given lists or functions, and the wrappers all have one name.
  defp name(fun) do
    info = Function.info(fun)
    wrapped = info[:module] == Nx.Defn.Compiler && Enum.find(info[:env], &is_function/1)
    if wrapped, do: name(wrapped), else: {info[:module], info[:name], info[:arity]}
  end

  @spec new(mfa(), [term()], ([term()] -> term()), Lower.options()) :: t()
  def new(function, vars, fun, options) do
    # The work that Nx did tells how large the program is.
    {:reductions, before} = Process.info(self(), :reductions)
    result = fun.(vars)
    {:reductions, now} = Process.info(self(), :reductions)
    Heap.with_room(now - before, fn -> lower(function, vars, result, options) end)
  end

  defp lower(function, vars, result, options) do
    inputs = vars |> Composite.flatten_list() |> Enum.sort_by(& &1.data.args)
    params = Enum.map(inputs, &Expr.parameter(&1.type, Nx.devectorize(&1).shape))
    # Taken now, so that Nx's expression is garbage once it is lowered.
    output = Host.template(result)
    results = Lower.scope(Composite.flatten_list([result]), params, options)

    graph = params |> Linearize.run(results) |> check_nesting!() |> Simplify.run()

    donated =
      for {input, param} <- Enum.zip(inputs, graph.body.params),
          Adapter.donatable?(input),
          do: param

    source = %{graph: %{graph | donated: donated}, templates: templates(vars), options: options}
    uses = Uses.count(graph)

    %__MODULE__{
      id: make_ref(),
      function: function,
      source: :erlang.term_to_binary(source),
      used:
        for(
          {param, position} <- Enum.with_index(graph.body.params),
          Uses.of(uses, param) > 0,
          do: position
        ),
      output: output,
      mesh: Manual.mesh(graph)
    }
  end

  # The runtime would refuse it too, but only after minutes in the passes.
  defp check_nesting!(graph) do
    depth = depth(graph.body)

    if depth > @max_nesting do
      raise ArgumentError,
            "while and cond nest at most #{@max_nesting} deep, where each clause of a cond " <>
              "counts as a level, got #{depth} levels"
    end

    graph
  end

  defp depth(region) do
    for op <- region.ops,
        inner <- op.regions,
        reduce: 0,
        do: (most -> max(most, 1 + depth(inner)))
  end

  @spec source(t()) :: source()
  def source(trace), do: :erlang.binary_to_term(trace.source)

  @doc "What plans call the inputs, used or not, and the results."
  @spec names(t(), source()) :: Names.t()
  def names(trace, source) do
    {inputs, results} = paths(trace, source)
    Names.new(inputs, results)
  end

  @doc "The paths of the inputs, used or not, and of the results."
  @spec paths(t(), source()) :: {[Names.path()], [[term()]]}
  def paths(trace, %{templates: templates}) do
    inputs =
      for {argument, number} <- Enum.with_index(templates, 1),
          {tensor, keys} <- Enum.zip(Composite.flatten_list([argument]), Specs.paths(argument)),
          do: {tensor.data, {number, keys}}

    {inputs |> List.keysort(0) |> Enum.map(&elem(&1, 1)), Specs.paths(trace.output)}
  end

  @doc "Picks the entries at ascending positions, such as a trace's `used`."
  @spec take([entry], [non_neg_integer()]) :: [entry] when entry: term()
  def take(entries, positions), do: take(entries, positions, 0)

  defp take(_entries, [], _position), do: []
  defp take([entry | entries], [at | used], at), do: [entry | take(entries, used, at + 1)]
  defp take([_entry | entries], used, at), do: take(entries, used, at + 1)
end
