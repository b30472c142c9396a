defmodule Bench.Growth do
  @moduledoc "Compile time against the size of the graph: the gradient of a stack of `block`s."

  alias Bench.{Runner, Workloads}

  @typedoc "`tracing_ms` is the part of `ms` in which Nx builds the expression and its gradient."
  @type point :: %{
          layers: pos_integer(),
          ms: float(),
          tracing_ms: float(),
          reductions: pos_integer()
        }

  @depths [1, 4, 16, 64]
  @width 768

  @doc """
  Each time is the median of `rounds` compilations. Each has a new process, because a heap that has
  already grown would spare the small graphs their collections, and not the large ones.
  """
  @spec measure(pos_integer()) :: [point()]
  def measure(rounds) do
    median = fn timer ->
      Runner.median(for _round <- 1..rounds, do: timer |> Task.async() |> Task.await(:infinity))
    end

    for depth <- @depths do
      args = templates(depth)
      trace = fn -> Nx.Defn.debug_expr_apply(&gradient/2, args) end

      %{
        layers: depth,
        ms: median.(fn -> Runner.compile_ms(&gradient/2, args, []) end),
        tracing_ms: median.(fn -> elem(:timer.tc(trace), 0) / 1000 end),
        reductions: reductions(fn -> Runner.compile_ms(&gradient/2, args, []) end)
      }
    end
  end

  # The VM's count of work, which unlike time does not depend on what fits the caches.
  defp reductions(fun) do
    {:reductions, before} = Process.info(self(), :reductions)
    fun.()
    elem(Process.info(self(), :reductions), 1) - before
  end

  defp templates(depth) do
    shapes = [{@width, 3 * @width}, {@width, @width}, {@width, 4 * @width}, {4 * @width, @width}]
    layer = shapes |> Enum.map(&Nx.template(&1, :f32)) |> List.to_tuple()
    [Nx.template({4, 256, @width}, :f32), Tuple.duplicate(layer, depth)]
  end

  defp gradient(x, layers) do
    Nx.Defn.grad(layers, fn layers ->
      layers
      |> Tuple.to_list()
      |> Enum.reduce(x, fn {qkv, out, up, down}, x -> Workloads.block(x, qkv, out, up, down) end)
      |> Nx.mean()
    end)
  end
end
