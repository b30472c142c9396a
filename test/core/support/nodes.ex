defmodule NxShard.Nodes do
  @moduledoc false
  # Real nodes on loopback, for tests that are not async.

  import ExUnit.Assertions

  alias Nx.Defn.Mesh

  @compile {:no_warn_undefined, Loopback}

  @doc "They end with the calling process."
  def start(count, opts \\ []) do
    Code.require_file("examples/nodes/loopback.ex")
    for {node, _peer} <- Loopback.start(count, opts), do: node
  end

  def on(mesh, nodes), do: Mesh.normalize!(%{mesh | nodes: nodes})

  def live(node), do: :erpc.call(node, NxShard.Runtime, :memory, []).live

  def busy_us(node),
    do: node |> :erpc.call(NxShard.Runtime, :devices, []) |> Enum.map(& &1.busy_us) |> Enum.sum()

  def stored(node),
    do:
      with(:undefined <- :erpc.call(node, :ets, :info, [NxShard.Cluster.Run.Store, :size]), do: 0)

  @doc "The deadline only turns a wait for ever into a failure."
  def eventually(condition, tries \\ 1000) do
    :erlang.garbage_collect()

    cond do
      condition.() -> :ok
      tries == 0 -> flunk("it never came true")
      true -> Process.sleep(10) && eventually(condition, tries - 1)
    end
  end

  @doc "The bytes that `node` has sent to the others."
  def sent(node, others) do
    for {other, port} <- :erpc.call(node, :erlang, :system_info, [:dist_ctrl]),
        other in others,
        reduce: 0 do
      total ->
        {:ok, [send_oct: bytes]} = :erpc.call(node, :inet, :getstat, [port, [:send_oct]])
        total + bytes
    end
  end
end
