defmodule NxShard.Checkpoint.Jobs do
  @moduledoc false
  # Has each node work on its own items, and the caller on those of `:caller`, all at once.

  alias NxShard.Cluster.Run.{Coordinator, Worker}

  @type place :: node() | :caller

  @doc "`finish` gets each place's result. What the nodes stored stays only if it returns."
  @spec run(%{place() => term()}, {module(), atom()}, (%{place() => term()} -> result)) :: result
        when result: term()
  def run(work, {module, function}, finish) do
    {own, others} = Map.split(work, [:caller])

    here = fn ->
      Map.new(own, fn {place, items} -> {place, apply(module, function, [items])} end)
    end

    tasks =
      for {node, items} <- others, do: {node, {__MODULE__, :work, [module, function, items]}}

    if tasks == [] do
      finish.(here.())
    else
      Coordinator.run(tasks, [timeout: :infinity], fn coordinator ->
        for {{node, _task}, number} <- Enum.with_index(tasks), into: here.() do
          {:done, result} = Coordinator.await(coordinator, number)
          {node, result}
        end
        |> finish.()
      end)
    end
  end

  @spec work(Worker.t(), module(), atom(), term()) :: term()
  def work(_worker, module, function, items), do: apply(module, function, [items])
end
