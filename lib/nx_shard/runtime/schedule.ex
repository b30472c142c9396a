defmodule NxShard.Runtime.Schedule do
  @moduledoc false
  # What each device does in each step of an executable, as the runtime estimates it. A loop's body
  # counts once, and a task for the device that it is dealt to.

  alias NxShard.Runtime.NIF

  @typedoc """
  `work` is that of all devices, where adding two f32s counts 1. `shares` has each device's, and
  `moved` the elements that each packs or reads again. `bytes` are read or written outside of tiles.
  """
  @type step :: %{
          line: pos_integer(),
          kind: String.t(),
          barrier?: boolean(),
          work: float(),
          bytes: float(),
          shares: [float()],
          moved: [float()]
        }

  @spec steps(NIF.program()) :: [step()]
  def steps(program) do
    for {line, kind, barrier?, work, bytes, devices} <- NIF.steps(program) do
      {shares, moved} =
        Enum.unzip(
          for <<share::float-native, moved::float-native <- devices>>, do: {share, moved}
        )

      %{
        line: line,
        kind: kind,
        barrier?: barrier?,
        work: work,
        bytes: bytes,
        shares: shares,
        moved: moved
      }
    end
  end

  @doc "The steps from each barrier to the next."
  @spec phases([step()]) :: [[step()]]
  def phases(steps) do
    steps
    |> List.foldr([[]], fn step, [phase | later] ->
      if step.barrier?, do: [[], [step | phase] | later], else: [[step | phase] | later]
    end)
    |> Enum.reject(&(&1 == []))
  end

  @doc "The work of the busiest device of each phase, in all, over a fair share."
  @spec busiest([step()]) :: float()
  def busiest(steps) do
    longest =
      for phase <- phases(steps),
          do: phase |> Enum.map(& &1.shares) |> Enum.zip_with(&Enum.sum/1) |> Enum.max()

    fair = Enum.sum(for step <- steps, do: step.work / length(step.shares))
    if fair > 0, do: Enum.sum(longest) / fair, else: 1.0
  end
end
