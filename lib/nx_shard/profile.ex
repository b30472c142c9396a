defmodule NxShard.Profile do
  @moduledoc """
  Where the time of one run went, as `NxShard.profile/3` returns it. It prints as a table.

    * `total_us` is the time from the call to its answer.
    * `kernels` has an entry for each, in program order. `us` is its time on the device that took the
      longest, over all its repetitions. `kernel` is text for people, and its form may change.
    * `devices` gives each one's time in kernels, and the rest of the total, which it spent waiting:
      to start, at barriers, for callbacks, or for the others to finish.
  """

  alias NxShard.Plan.Table

  defstruct [:total_us, :kernels, :devices]

  @type t :: %__MODULE__{
          total_us: float(),
          kernels: [%{kernel: String.t(), us: float()}],
          devices: [%{id: non_neg_integer(), busy_us: float(), waiting_us: float()}]
        }

  @doc false
  @spec new(String.t(), [[non_neg_integer()]], non_neg_integer(), [non_neg_integer()]) :: t()
  def new(listing, times, total_ns, device_ids) do
    steps =
      listing
      |> String.split("\n", trim: true)
      |> Enum.reject(&String.starts_with?(&1, ["barrier", "band"]))

    slowest = Enum.zip_with(times, &Enum.max/1)

    %__MODULE__{
      total_us: total_ns / 1000,
      kernels:
        for(
          {step, ns} <- Enum.zip(steps, slowest),
          step =~ "->",
          do: %{kernel: step, us: ns / 1000}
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
    @spec to_string(NxShard.Profile.t()) :: String.t()
    def to_string(profile) do
      kernels =
        for k <- profile.kernels, do: [us(k.us), Table.percent(k.us / profile.total_us), k.kernel]

      devices = for d <- profile.devices, do: ["#{d.id}", us(d.busy_us), us(d.waiting_us)]

      "total: #{us(profile.total_us)}\n\n" <>
        Table.format([["time", "share", "kernel"] | kernels]) <>
        "\n" <> Table.format([["device", "busy", "waiting"] | devices])
    end

    defp us(time), do: "#{Float.round(time, 1)} µs"
  end

  defimpl Inspect do
    @spec inspect(NxShard.Profile.t(), Inspect.Opts.t()) :: Inspect.Algebra.t()
    def inspect(profile, _opts), do: Table.boxed("NxShard.Profile", to_string(profile))
  end
end
