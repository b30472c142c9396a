defmodule Hosts do
  @moduledoc """
  Nodes in network namespaces of their own, joined by `router.c`. They end with the calling process.

  This node is not connected to them, and reaches them only through `call/5`. Hosts count from 1.
  """

  defstruct [:router, :peers, :nodes]

  @type t :: %__MODULE__{router: port(), peers: [pid()], nodes: [node()]}

  @doc "Why this system cannot run them, or nil."
  @spec obstacle() :: String.t() | nil
  def obstacle do
    if missing = Enum.find(~w(nsenter taskset cc), &(!System.find_executable(&1))) do
      "#{missing} is not installed"
    else
      in_folder(fn folder ->
        script = ~s("$0" 1 </dev/null >/dev/null)
        {said, status} = System.cmd("sh", ["-c", script, build(folder)], stderr_to_stdout: true)
        if status != 0, do: "this system forbids network namespaces (#{String.trim(said)})"
      end)
    end
  end

  @doc "The options are `tls: true`, `:args` for every VM, and `:cpus`, which has a CPU or nil for each host."
  @spec start(pos_integer(), keyword()) :: t()
  def start(count, opts \\ []) do
    in_folder(fn folder ->
      router =
        Port.open({:spawn_executable, build(folder)}, [:binary, line: 256, args: ["#{count}"]])

      paths = for path <- :code.get_path(), path != ~c".", do: Path.expand(path)

      args =
        ~w(-setcookie #{Base.encode16(:rand.bytes(16))} -start_epmd false -erl_epmd_port 4370
           -kernel connect_all false) ++
          Keyword.get(opts, :args, []) ++
          if(opts[:tls], do: tls(folder), else: []) ++ ["-pa" | paths]

      {peers, nodes} =
        Enum.unzip(
          for host <- 1..count,
              do: boot(host, line(router), Enum.at(opts[:cpus] || [], host - 1), args)
        )

      %__MODULE__{router: router, peers: peers, nodes: nodes}
    end)
  end

  defp boot(host, namespace, cpu, args) do
    pinning = if cpu, do: ["taskset", "-c", "#{cpu}"], else: []
    command = ["--net=#{namespace}" | pinning] ++ [System.find_executable("erl")]

    {:ok, peer, node} =
      :peer.start_link(%{
        name: ~c"host",
        host: ~c"10.0.0.#{host}",
        longnames: true,
        connection: :standard_io,
        wait_boot: 60_000,
        exec: {:os.find_executable(~c"nsenter"), Enum.map(command, &to_charlist/1)},
        args: Enum.map(args, &to_charlist/1)
      })

    {:ok, _started} = :peer.call(peer, :application, :ensure_all_started, [:nx_shard], 60_000)
    {peer, node}
  end

  # Each side checks the other's certificate. They are made here, and name no host.
  defp tls(folder) do
    Mix.ensure_application!(:public_key)
    key = [key: {:namedCurve, :secp256r1}, digest: :sha256]
    chain = %{root: key, intermediates: [], peer: key}
    made = apply(:public_key, :pkix_test_data, [%{server_chain: chain, client_chain: chain}])

    options = [
      server: [verify: :verify_peer, fail_if_no_peer_cert: true] ++ made.server_config,
      client: [verify: :verify_peer, server_name_indication: :disable] ++ made.client_config
    ]

    file = Path.join(folder, "tls.conf")
    File.write!(file, :io_lib.format(~c"~w.~n", [options]))
    ["-proto_dist", "inet_tls", "-ssl_dist_optfile", file]
  end

  @doc "Sets the `:delay` in ms and the share of packets in `:loss`, each way. Returns the packets lost so far."
  @spec link(t(), pos_integer(), pos_integer(), keyword()) :: non_neg_integer()
  def link(%{router: router}, a, b, opts) do
    [delay, loss] = for key <- [:delay, :loss], do: round(1000 * Keyword.get(opts, key, 0))
    Port.command(router, "#{a} #{b} #{delay} #{loss}\n")
    String.to_integer(line(router))
  end

  @spec call(t(), pos_integer(), module(), atom(), [term()]) :: term()
  def call(hosts, host, module, function, args),
    do: :peer.call(Enum.at(hosts.peers, host - 1), module, function, args, 600_000)

  @spec stop(t()) :: true
  def stop(hosts) do
    Enum.each(hosts.peers, &:peer.stop/1)
    Port.close(hosts.router)
  end

  defp line(router) do
    receive do
      {^router, {:data, {:eol, line}}} -> line
    after
      60_000 -> raise "the router does not answer"
    end
  end

  defp build(folder) do
    router = Path.join(folder, "router")
    {_said, 0} = System.cmd("cc", ["-O2", Path.join(__DIR__, "router.c"), "-o", router])
    router
  end

  defp in_folder(fun) do
    folder =
      Path.join(System.tmp_dir!(), "hosts-#{System.pid()}-#{System.unique_integer([:positive])}")

    File.mkdir!(folder)

    try do
      File.chmod!(folder, 0o700)
      fun.(folder)
    after
      File.rm_rf!(folder)
    end
  end
end
