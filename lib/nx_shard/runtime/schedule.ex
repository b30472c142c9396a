defmodule NxShard.Runtime.Schedule do
  @moduledoc false
  # What each device does in each step of an executable, as the runtime estimates it. A loop's body
  # counts once, and a task for the device that it is dealt to.

  alias NxShard.Runtime.NIF

  # What a loop counts for reading or writing a byte.
  @byte_work 0.5

  @typedoc """
  `work` is that of all devices, where adding two f32s counts 1. `shares` has each device's. Of a product's
  operands, each has `packed` so many elements, and `read` so many where they lie. `bytes` are read or written outside of tiles.
  Before the step, a device `awaits` all the others at a barrier, or at most so many peers.
  """
  @type step :: %{
          line: pos_integer(),
          kind: String.t(),
          awaits: :all | non_neg_integer(),
          work: float(),
          bytes: float(),
          shares: [float()],
          packed: [float()],
          read: [float()]
        }

  @spec steps(NIF.program()) :: [step()]
  def steps(program) do
    for {line, kind, awaits, work, bytes, devices} <- NIF.steps(program) do
      [shares, packed, read] =
        for(<<amount::float-native <- devices>>, do: amount)
        |> Enum.chunk_every(3)
        |> Enum.zip_with(& &1)

      %{
        line: line,
        kind: kind,
        awaits: awaits,
        work: work,
        bytes: bytes,
        shares: shares,
        packed: packed,
        read: read
      }
    end
  end

  @doc "The steps from each barrier or wait for peers to the next."
  @spec phases([step()]) :: [[step()]]
  def phases(steps) do
    steps
    |> List.foldr([[]], fn step, [phase | later] ->
      if step.awaits == 0, do: [[step | phase] | later], else: [[], [step | phase] | later]
    end)
    |> Enum.reject(&(&1 == []))
  end

  @doc "The work of the busiest device of each phase, in all, over a fair share."
  @spec busiest([step()]) :: float()
  def busiest(steps) do
    steps = Enum.map(steps, &with_reading/1)

    longest =
      for phase <- phases(steps),
          do: phase |> Enum.map(& &1.shares) |> Enum.zip_with(&Enum.sum/1) |> Enum.max()

    fair = Enum.sum(for step <- steps, do: step.work / length(step.shares))
    if fair > 0, do: Enum.sum(longest) / fair, else: 1.0
  end

  # A product's work is only its arithmetic, but one with a vector takes the time to read its matrix.
  defp with_reading(%{kind: "dot", work: work, bytes: bytes} = step)
       when work > 0 and work < bytes * @byte_work do
    shares = Enum.map(step.shares, &(&1 / work * bytes * @byte_work))
    %{step | work: bytes * @byte_work, shares: shares}
  end

  defp with_reading(step), do: step
end
