defmodule Loopback do
  @moduledoc "Starts further nodes on this machine, which listen only on 127.0.0.1 and end with the caller."

  @address {127, 0, 0, 1}

  @doc """
  Returns each node's name and the `:peer` process that controls it.

  They have this node's code paths, unless `:paths` gives others, and any further `:args` of `erl`.
  This VM must have been started without a name.
  """
  @spec start(pos_integer(), keyword()) :: [{node(), pid()}]
  def start(count, opts \\ []) do
    ports = ports_beam()
    distribute()

    folder =
      Path.join(
        System.tmp_dir!(),
        "loopback-#{System.pid()}-#{System.unique_integer([:positive])}"
      )

    File.mkdir!(folder)

    try do
      File.write!(Path.join(folder, "#{Loopback.Ports}.beam"), ports)
      paths = Keyword.get_lazy(opts, :paths, &code_paths/0)
      for _ <- 1..count, do: start_peer([folder | paths], Keyword.get(opts, :args, []))
    after
      File.rm_rf!(folder)
    end
  end

  # Spelled out, a working folder that is named like an application would pass for that one's.
  defp code_paths, do: for(path <- :code.get_path(), path != ~c".", do: Path.expand(path))

  # The nodes need that module as a file while they boot. Only the first `require` gives its code.
  defp ports_beam do
    with [{_module, beam}] <- Code.require_file("ports.ex", __DIR__),
         do: :persistent_term.put(__MODULE__, beam)

    :persistent_term.get(__MODULE__)
  end

  defp distribute do
    if not Node.alive?() do
      Application.put_env(:kernel, :epmd_module, Loopback.Ports)
      Application.put_env(:kernel, :inet_dist_use_interface, @address)
      {:ok, _kernel} = :net_kernel.start(:"#{name()}@127.0.0.1", %{name_domain: :longnames})
      Node.set_cookie(String.to_atom(Base.encode16(:rand.bytes(16))))
    end
  end

  defp start_peer(paths, further) do
    # With connect_all, `global` takes a node that stops for a split network, and cuts off others.
    args =
      further ++
        ~w(-setcookie #{Node.get_cookie()} -start_epmd false -epmd_module #{Loopback.Ports}
         -kernel inet_dist_use_interface {127,0,0,1} -kernel connect_all false -pa) ++ paths

    {:ok, peer, node} =
      :peer.start_link(%{
        name: to_charlist(name()),
        host: ~c"127.0.0.1",
        longnames: true,
        connection: :standard_io,
        wait_boot: 60_000,
        args: Enum.map(args, &to_charlist/1)
      })

    # Its output goes to the terminal, even where the caller's is captured.
    Process.group_leader(peer, Process.whereis(:user))
    true = Node.connect(node)
    {node, peer}
  end

  defp name do
    {:ok, socket} = :gen_tcp.listen(0, ip: @address)
    {:ok, port} = :inet.port(socket)
    :gen_tcp.close(socket)
    "nx_shard-#{port}"
  end
end
