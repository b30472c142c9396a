defmodule NxShard.Plan do
  @moduledoc """
  What a function would do on a mesh, as `NxShard.explain/3` returns it.

  A short program prints op by op. A longer one prints as a summary of its largest costs, under the
  names of its inputs. `summary/2` shows more of that, and `listing/1` every op.
  [Plans and profiles](plans.md) explains both.

    * `mesh` is the mesh that it would run on.
    * `inputs` and `outputs` have an `NxShard.Sharding` for each tensor, with containers flattened.
    * `input_names` has the name of each of `inputs`, made from its path in its container.
    * `collectives` has an entry for each, in program order. `bytes` is the size of the result on
      the device that holds the most, whether or not a copy is needed. A loop's body counts once.
      On a mesh of nodes an entry also has `crossing_bytes`: the most that a node sends to others for it.
    * `work` has each device's estimated share of the work, in mesh order. It follows what each
      thread will really compute, which on one node need not be its shard.
    * `barriers` counts the places where all devices wait for each other, and `peer_waits` those
      where each waits only for the few whose data it shares. On a mesh of nodes, they and `busiest`
      are those of the first node.
    * `busiest` adds up the work of the busiest device from each of those places to the next, and
      divides that by a fair share. It is 1.0 if no device ever waits.
    * `peak_bytes` is the memory of a run on all devices together: inputs, results and intermediates.
    * `stage_bytes` is that memory for each stage of a [pipeline](large_models.md#pipelines), and otherwise nil.
    * `summary` has all the rows of the summary, largest first. A row stands for `count` kernels,
      collectives or inputs whose names differ only in numbers, and has the sum of their amounts.
      The strings in a row are text for people, and their form may change.
    * `program` is the SPMD program, and `kernels` the steps that the runtime makes of it. Both are
      text for people, and their form may change. So may that of `steps`, which has their estimates.
  """

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Printer}
  alias NxShard.Plan.{Analysis, Attribution, Collectives, Fold, Names, Summary, Table}
  alias NxShard.Runtime.Schedule
  alias NxShard.Sharding

  defstruct [
    :mesh,
    :inputs,
    :input_names,
    :outputs,
    :collectives,
    :work,
    :barriers,
    :peer_waits,
    :busiest,
    :peak_bytes,
    :stage_bytes,
    :summary,
    :program,
    :kernels,
    :steps
  ]

  @type kind :: :all_reduce | :reduce_scatter | :all_gather | :all_to_all | :collective_permute
  @type collective :: %{
          :kind => kind(),
          :axes => [Mesh.axis()],
          :bytes => pos_integer(),
          optional(:crossing_bytes) => non_neg_integer()
        }

  @typedoc """
  Rows of `costs` also have `op` and their `share` of the work, and those of `inputs` have `bytes`.
  Rows of `collectives` have the keys of a `t:collective/0`, and those of `undone` also a `reason`.
  All but inputs say whether they are `in_loop?`.
  """
  @type row :: %{
          :name => String.t(),
          :type => String.t(),
          :count => pos_integer(),
          optional(atom()) => term()
        }

  @type t :: %__MODULE__{
          mesh: Mesh.t(),
          inputs: [Sharding.t()],
          input_names: [String.t()],
          outputs: [Sharding.t()],
          collectives: [collective()],
          work: [float()],
          barriers: non_neg_integer(),
          peer_waits: non_neg_integer(),
          busiest: float(),
          peak_bytes: non_neg_integer(),
          stage_bytes: [non_neg_integer()] | nil,
          summary: %{costs: [row()], collectives: [row()], undone: [row()], inputs: [row()]},
          program: String.t(),
          kernels: String.t(),
          steps: [map()]
        }

  @doc """
  Returns the summary as text, however short the program is.

  The option `:rows` is the length of each table, as a number or `:infinity`. By default they
  fill about a screen together.
  """
  @spec summary(t(), rows: pos_integer() | :infinity) :: String.t()
  def summary(%__MODULE__{summary: summary} = plan, opts \\ []) do
    limit = Summary.limit!(opts)
    once = if Enum.any?(summary.costs, & &1.in_loop?), do: ", with each loop's body once"

    Enum.join([
      "#{Mesh.describe(plan.mesh)}\n#{totals(plan)}",
      Summary.costs("estimated work#{once}", summary.costs, limit),
      Summary.collectives(summary.collectives, limit),
      Summary.undone(summary.undone, limit),
      Summary.inputs(summary.inputs, limit)
    ])
  end

  @doc "Returns the whole program as text, with a line for each op."
  @spec listing(t()) :: String.t()
  def listing(%__MODULE__{} = plan) do
    """
    #{Mesh.describe(plan.mesh)}

    #{plan.program}
    collectives: #{length(plan.collectives)}, #{Summary.traffic(plan.collectives, " on a device")}
    #{totals(plan)}#{Summary.undone(plan.summary.undone, :infinity)}\
    """
  end

  # `more` says how to see what a summary leaves out.
  @doc false
  @spec text(t(), String.t()) :: String.t()
  def text(plan, more) do
    if Summary.fits?(length(:binary.matches(plan.program, "\n"))),
      do: listing(plan),
      else: "#{summary(plan)}\n#{Summary.legend(plan.summary.costs)}#{more}\n"
  end

  defp totals(plan) do
    """
    work by device: #{shares(plan.work)}
    barriers: #{plan.barriers}#{if plan.peer_waits > 0, do: ", waits for peers: #{plan.peer_waits}"}, and the busiest device has #{Table.decimals(plan.busiest, 2)} times a fair share
    peak memory: #{Table.bytes(plan.peak_bytes)}#{by_stage(plan.stage_bytes)}
    """
  end

  defp by_stage(nil), do: ""
  defp by_stage(bytes), do: ", by stage: #{Enum.map_join(bytes, ", ", &Table.bytes/1)}"

  # Runs of equal shares keep the line short on a large mesh.
  defp shares(work) when length(work) <= 8, do: Enum.map_join(work, " ", &Table.percent/1)

  defp shares(work) do
    work
    |> Enum.map(&"#{Table.decimals(100 * &1, 1)}%")
    |> Enum.chunk_by(& &1)
    |> Enum.map_join(", ", &"#{length(&1)} × #{hd(&1)}")
  end

  @doc false
  @spec new(Graph.t(), Mesh.t(), Names.t()) :: t()
  def new(graph, mesh, names) do
    sharding = &Sharding.from_pspec(Graph.pspec(graph, &1), mesh)
    analysis = Analysis.run(graph, mesh, names)
    places = Attribution.run(graph, names)
    collectives = Collectives.list(graph, mesh, places, analysis.crossing)
    entries = Enum.map(collectives, &elem(&1, 1))
    amounts = [:bytes, :crossing_bytes]
    total = max(Enum.sum(analysis.work), 1)

    %__MODULE__{
      mesh: mesh,
      inputs: Enum.map(graph.body.params, sharding),
      input_names: Enum.map(names.inputs, & &1.text),
      outputs: Enum.map(graph.body.results, sharding),
      collectives: Enum.map(entries, &Map.take(&1, [:kind, :axes | amounts])),
      work: Enum.map(analysis.work, &(&1 / total)),
      barriers: Enum.count(analysis.steps, &(&1.awaits == :all)),
      peer_waits: Enum.count(analysis.steps, &(&1.awaits not in [0, :all])),
      busiest: Schedule.busiest(analysis.steps),
      peak_bytes: analysis.peak_bytes,
      stage_bytes: analysis.stage_bytes,
      summary: %{
        costs: costs(analysis.costs),
        collectives: entries |> Enum.map(&Map.delete(&1, :reason)) |> Fold.rows(amounts),
        undone: entries |> Enum.filter(& &1.reason) |> Fold.rows(amounts),
        inputs: inputs(graph, mesh, names)
      },
      program: program(graph, mesh, names, places, Map.new(collectives)),
      kernels: analysis.kernels,
      steps: analysis.steps
    }
  end

  defp costs(kernels) do
    total = kernels |> Enum.map(& &1.work) |> Enum.sum() |> max(1)

    for row <- Fold.rows(kernels, [:work]),
        do: row |> Map.delete(:work) |> Map.put(:share, row.work / total)
  end

  defp inputs(graph, mesh, names) do
    graph.body.params
    |> Enum.zip_with(names.inputs, fn value, name ->
      text = Printer.type(graph, Mesh.axes(mesh), value)
      %{name: name.text, type: text, bytes: Graph.bytes(graph, value)}
    end)
    |> Fold.rows([:bytes])
  end

  # Bare arguments are simply the first values, so they need no names.
  defp program(graph, mesh, names, places, collectives) do
    named? = Enum.any?(names.inputs, &(&1.rank > 0))

    note = fn %{results: [value | _]} = op ->
      cond do
        entry = collectives[value] ->
          Summary.traffic([entry], " for #{op.attrs.cause || "a result"}")

        named? and op.name in [:input, :dot] ->
          places[value]

        true ->
          nil
      end
    end

    graph |> Printer.rows(Mesh.axes(mesh), note) |> Table.format()
  end

  defimpl String.Chars do
    @spec to_string(NxShard.Plan.t()) :: String.t()
    def to_string(plan) do
      NxShard.Plan.text(
        plan,
        "NxShard.Plan.summary(plan, rows: 20) shows more, and NxShard.Plan.listing(plan) every op."
      )
    end
  end

  defimpl Inspect do
    @spec inspect(NxShard.Plan.t(), Inspect.Opts.t()) :: Inspect.Algebra.t()
    def inspect(plan, _opts), do: Table.boxed("NxShard.Plan", to_string(plan))
  end
end
