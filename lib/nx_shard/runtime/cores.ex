defmodule NxShard.Runtime.Cores do
  @moduledoc false
  # How many devices work when there is no mesh, and which CPU each is pinned to.

  alias NxShard.Runtime.{Cgroup, NIF}

  @most_devices 256

  @doc "The `:devices` setting, or its default."
  @spec devices() :: pos_integer()
  def devices do
    case setting() do
      nil ->
        :persistent_term.get(__MODULE__, nil) || default()

      count when count in 1..@most_devices ->
        count

      other ->
        raise ArgumentError,
              "expected the :devices setting to be an integer from 1 to #{@most_devices}, got: #{inspect(other)}"
    end
  end

  @doc "The setting as it was given. While that stays the same, so does `devices/0`."
  @spec setting() :: term()
  def setting, do: Application.get_env(:nx_shard, :devices)

  defp default, do: min(usable("/"), System.schedulers_online())

  @doc "Reads the machine, and tells the runtime where its threads go."
  @spec load() :: :ok
  def load do
    :persistent_term.put(__MODULE__, default())
    NIF.pin_devices(if pinned?(), do: Enum.take(cpus("/"), devices()), else: [])
  end

  defp pinned? do
    with other when not is_boolean(other) <- Application.get_env(:nx_shard, :pin_devices, false) do
      raise ArgumentError,
            "expected the :pin_devices setting to be a boolean, got: #{inspect(other)}"
    end
  end

  @doc """
  The physical cores that this process may use, under a file system's `root`. A quota counts in whole
  cores, since a throttled device holds up all the others.
  """
  @spec usable(Path.t()) :: pos_integer()
  def usable(root) do
    physical = for [_ | _] = cores <- [cores(root)], do: length(cores)
    max(1, Enum.min([@most_devices | physical] ++ Enum.map(Cgroup.cpu_quotas(root), &floor/1)))
  end

  @doc "One CPU of each core, a NUMA node at a time, and then the cores' other hardware threads."
  @spec cpus(Path.t()) :: [non_neg_integer()]
  def cpus(root) do
    ranked =
      for core <- cores(root),
          {cpu, thread} <- Enum.with_index(core),
          do: {thread, numa_node(root, cpu), cpu}

    for {_thread, _node, cpu} <- Enum.sort(ranked), do: cpu
  end

  # The allowed CPUs of each core.
  defp cores(root) do
    status = Cgroup.read(Path.join(root, "proc/self/status"))

    allowed =
      for [list] <- Regex.scan(~r/Cpus_allowed_list:\s*(\S+)/, status, capture: :all_but_first),
          range <- String.split(list, ","),
          ends = range |> String.split("-") |> Enum.map(&String.to_integer/1),
          cpu <- hd(ends)..List.last(ends),
          do: cpu

    allowed
    |> Enum.group_by(
      &with(
        "" <- Cgroup.read(Path.join(folder(root, &1), "topology/thread_siblings_list")),
        do: &1
      )
    )
    |> Map.values()
  end

  defp numa_node(root, cpu) do
    for path <- Path.wildcard(Path.join(folder(root, cpu), "node*")),
        {node, ""} <- [path |> Path.basename() |> String.trim_leading("node") |> Integer.parse()],
        do: node
  end

  defp folder(root, cpu), do: Path.join(root, "sys/devices/system/cpu/cpu#{cpu}")
end
