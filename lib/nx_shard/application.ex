defmodule NxShard.Application do
  @moduledoc false
  use Application

  @impl true
  @spec start(Application.start_type(), term()) :: Supervisor.on_start()
  def start(_type, _args) do
    Supervisor.start_link([NxShard.Cache], strategy: :one_for_one, name: NxShard.Supervisor)
  end
end
