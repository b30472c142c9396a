defmodule Digits.Report do
  @moduledoc "What the demo prints: the result, a summary of the plan, and how training went."

  alias Nx.Defn.Mesh
  alias NxShard.Plan

  @type epoch :: %{number: pos_integer(), losses: [float()], score: float()}

  @goal 0.95

  @doc "`names` are those of the step's inputs. It raises if the accuracy misses the goal."
  @spec print([epoch()], non_neg_integer(), Plan.t(), [atom()]) :: :ok
  def print(epochs, micros, plan, names) do
    %{score: score} = List.last(epochs)
    steps = epochs |> Enum.map(&length(&1.losses)) |> Enum.sum()

    IO.write("""
    Accuracy on the held-out digits: #{percent(score)}, after #{steps} steps in #{div(micros, 1000)} ms.

    #{if System.get_env("PLAN") == "full", do: Plan.listing(plan), else: summary(plan, names)}
    #{for epoch <- epochs, epoch.number == 1 or rem(epoch.number, 5) == 0, do: line(epoch)}\
    """)

    if score < @goal, do: raise("expected at least #{percent(@goal)}"), else: :ok
  end

  defp summary(plan, names) do
    splits =
      for {name, %{dims: dims}} <- Enum.zip(names, plan.inputs),
          axis <- Enum.concat(dims),
          do: {axis, name}

    """
    Each step ran on the #{Mesh.describe(plan.mesh)}
    #{for {axis, names} <- Enum.group_by(splits, &elem(&1, 0), &elem(&1, 1)), do: "  split over #{inspect(axis)}: #{Enum.join(names, ", ")}\n"}\
    #{for {label, group} <- Enum.group_by(plan.collectives, &label/1), do: "  #{label}: #{cost(group)}\n"}\
      work by device: #{Enum.map_join(plan.work, " ", &percent/1)}
    `make demo PLAN=full` shows every op.
    """
  end

  defp label(collective), do: Enum.join([collective.kind | collective.axes], "/")

  defp cost(collectives) do
    total = fn key -> collectives |> Enum.map(&Map.get(&1, key, 0)) |> Enum.sum() end

    crossing =
      if total.(:crossing_bytes) > 0, do: ", #{total.(:crossing_bytes)} B from a node to others"

    "#{length(collectives)} a step, #{total.(:bytes)} B on a device#{crossing}"
  end

  defp line(%{number: number, losses: losses, score: score}) do
    loss = :erlang.float_to_binary(Enum.sum(losses) / length(losses), decimals: 4)
    "epoch #{String.pad_leading("#{number}", 2)}  loss #{loss}  held out #{percent(score)}\n"
  end

  defp percent(share), do: "#{Float.round(100 * share, 1)}%"
end
