defmodule NxShard.Profile do
  @moduledoc """
  Where the time of one run went, as `NxShard.profile/3` returns it.

  A short program prints kernel by kernel. A longer one prints as a summary, under the names that
  its `NxShard.Plan` uses. `summary/2` shows more of that, and `listing/1` every kernel.
  [Plans and profiles](plans.md) explains both.

    * `total_us` is the time from the call to its answer.
    * `kernels` has an entry for each, in program order. `us` is its time on the device that took the
      longest, over all its repetitions. `kernel` is text for people, and its form may change. So
      is `name`, which says where in the model it is.
    * `costs` has the rows of the summary, slowest first. They are like a plan's costs, but have the
      sum of their kernels' `us`, and their `share` is of the time in all kernels.
    * `devices` gives each one's time in kernels, and the rest of the total, which it spent waiting:
      to start, at barriers, for callbacks, or for the others to finish.
  """

  alias Nx.Defn.Mesh
  alias NxShard.IR.Graph
  alias NxShard.Plan.{Analysis, Fold, Kernels, Names, Summary, Table}

  defstruct [:total_us, :kernels, :devices, costs: []]

  @type t :: %__MODULE__{
          total_us: float(),
          kernels: [%{kernel: String.t(), name: String.t(), us: float()}],
          costs: [NxShard.Plan.row()],
          devices: [%{id: non_neg_integer(), busy_us: float(), waiting_us: float()}]
        }

  @doc """
  Returns the summary as text, however short the program is.

  The option `:rows` is the length of each table, as a number or `:infinity`. By default they
  fill about a screen together. Of more devices than that, it shows the busiest and the idlest.
  """
  @spec summary(t(), rows: pos_integer() | :infinity) :: String.t()
  def summary(%__MODULE__{} = profile, opts \\ []) do
    limit = Summary.limit!(opts)
    costs = Summary.costs("time in kernels", profile.costs, limit || 12)
    devices = devices(%{profile | devices: extremes(profile.devices, limit || 8)})
    "total: #{Table.time(profile.total_us, profile.total_us)}\n#{costs}\n#{devices}"
  end

  @doc "Returns the time of every kernel as text, in program order."
  @spec listing(t()) :: String.t()
  def listing(%__MODULE__{total_us: total} = profile) do
    kernels =
      for k <- profile.kernels,
          do: [Table.time(k.us, total), Table.percent(k.us / total), k.name, k.kernel]

    """
    total: #{Table.time(total, total)}

    #{Table.format([~w(time share where kernel) | kernels], right: 2, widest: 72)}
    #{devices(profile)}\
    """
  end

  defp extremes(devices, limit) when limit == :infinity or length(devices) <= limit, do: devices

  defp extremes(devices, limit) do
    {busiest, rest} = devices |> Enum.sort_by(&(-&1.busy_us)) |> Enum.split(div(limit + 1, 2))
    busiest ++ Enum.take(rest, -div(limit, 2))
  end

  defp devices(%{total_us: total} = profile) do
    rows =
      for d <- profile.devices,
          do: ["#{d.id}", Table.time(d.busy_us, total), Table.time(d.waiting_us, total)]

    Table.format([~w(device busy waiting) | rows], right: 3)
  end

  # Compiled programs keep no names, so this compiles the graph that ran once more.
  @doc false
  @spec name(t(), Graph.t(), Mesh.t(), Names.t()) :: t()
  def name(profile, graph, mesh, names) do
    named = Analysis.run(graph, mesh, names).named
    # Another node may have compiled other kernels, for its own CPU.
    if length(named) == length(profile.kernels), do: put_names(profile, named), else: profile
  end

  defp put_names(profile, named) do
    total = profile.kernels |> Enum.map(& &1.us) |> Enum.sum() |> max(0.001)

    entries =
      Enum.zip_with(named, profile.kernels, fn entry, %{us: us} ->
        entry |> Map.delete(:work) |> Map.merge(%{us: us, share: us / total})
      end)

    kernels = Enum.zip_with(profile.kernels, named, &%{&1 | name: &2.name})
    %{profile | kernels: kernels, costs: Fold.rows(entries, [:us, :share])}
  end

  @doc false
  @spec new(String.t(), [[non_neg_integer()]], non_neg_integer(), [non_neg_integer()]) :: t()
  def new(listing, times, total_ns, device_ids) do
    slowest = Enum.zip_with(times, &Enum.max/1)

    %__MODULE__{
      total_us: total_ns / 1000,
      kernels:
        for(
          {step, ns} <- Enum.zip(Kernels.steps(listing), slowest),
          Kernels.kernel?(step),
          do: %{kernel: step, name: "", us: ns / 1000}
        ),
      devices:
        Enum.zip_with(device_ids, times, fn id, times ->
          %{
            id: id,
            busy_us: Enum.sum(times) / 1000,
            waiting_us: (total_ns - Enum.sum(times)) / 1000
          }
        end)
    }
  end

  defimpl String.Chars do
    @more "NxShard.Profile.summary(profile, rows: 30) shows more, and listing(profile) every kernel."

    @spec to_string(NxShard.Profile.t()) :: String.t()
    def to_string(profile) do
      if profile.costs == [] or Summary.fits?(length(profile.kernels)),
        do: NxShard.Profile.listing(profile),
        else: "#{NxShard.Profile.summary(profile)}\n#{@more}\n"
    end
  end

  defimpl Inspect do
    @spec inspect(NxShard.Profile.t(), Inspect.Opts.t()) :: Inspect.Algebra.t()
    def inspect(profile, _opts), do: Table.boxed("NxShard.Profile", to_string(profile))
  end
end
