defmodule NxShard.Application do
  @moduledoc false
  use Application

  @impl true
  @spec start(Application.start_type(), term()) :: Supervisor.on_start()
  def start(_type, _args) do
    NxShard.Runtime.OpenBLAS.load()
    NxShard.Runtime.Cores.load()

    children = [
      NxShard.Runtime.MemoryMonitor,
      NxShard.Runtime.Cache,
      NxShard.Cluster.Run.Store,
      NxShard.Cluster.Run.Leases
    ]

    Supervisor.start_link(children, strategy: :one_for_one, name: NxShard.Supervisor)
  end
end
