defmodule Bench.Estimate do
  @moduledoc """
  A plan's time on any number of cores, from its schedule and from costs that are measured on this
  machine. From one barrier or wait for peers to the next, the busiest device counts, unless memory
  is slower.
  """

  alias NxShard.Runtime.Schedule

  @typedoc """
  In nanoseconds: for a unit of work in a product and in any other step, for an element that a
  product packs, for a byte of memory on one core, and for a barrier of two devices.
  """
  @type costs :: %{
          product: float(),
          other: float(),
          packing: float(),
          byte: float(),
          barrier: float()
        }

  # What a large server is taken to have: twelve channels of DDR5, and this much of the last cache
  # for each core.
  @bytes_per_ns 400
  @cache_per_core 4_000_000
  @least_cache 16_000_000

  @spec ms(NxShard.Plan.t(), costs()) :: float()
  def ms(plan, costs) do
    cores = length(plan.work)
    in_cache? = plan.peak_bytes < max(@least_cache, cores * @cache_per_core)
    byte = if in_cache?, do: costs.byte / cores, else: max(costs.byte / cores, 1 / @bytes_per_ns)
    phases = for phase <- Schedule.phases(plan.steps), do: phase(phase, costs, byte)

    meetings =
      for %{awaits: awaits} <- plan.steps,
          do: barrier(if(awaits == :all, do: cores, else: awaits + 1), costs)

    (Enum.sum(phases) + Enum.sum(meetings) + barrier(cores, costs)) / 1.0e6
  end

  defp phase(steps, costs, byte) do
    by_step =
      for step <- steps do
        rate = if step.kind in ~w(dot attention), do: costs.product, else: costs.other

        # What is read in place is taken to be f32, and to come from memory.
        Enum.zip_with([step.shares, step.packed, step.read], fn [share, packed, read] ->
          share * rate + packed * costs.packing + read * 4 * costs.byte
        end)
      end

    max(
      by_step |> Enum.zip_with(&Enum.sum/1) |> Enum.max(),
      byte * Enum.sum(Enum.map(steps, & &1.bytes))
    )
  end

  # The arrivals take one cache line in turn. A wait for peers counts as a barrier of that many.
  defp barrier(1, _costs), do: 0
  defp barrier(cores, costs), do: costs.barrier * max(:math.log2(cores), cores / 8)
end
