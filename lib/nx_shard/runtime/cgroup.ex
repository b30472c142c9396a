defmodule NxShard.Runtime.Cgroup do
  @moduledoc false
  # The limits on this process's cgroup and those above it, in either version, under a file
  # system's `root`. Where there are no such files, there are no limits.

  @doc "In bytes."
  @spec memory_limits(Path.t()) :: [non_neg_integer()]
  def memory_limits(root) do
    for {version, folder} <- folders(root, "memory"),
        [bytes] <- [
          numbers(folder, if(version == 2, do: "memory.max", else: "memory.limit_in_bytes"))
        ],
        do: bytes
  end

  @doc "In cores."
  @spec cpu_quotas(Path.t()) :: [float()]
  def cpu_quotas(root) do
    for {version, folder} <- folders(root, "cpu"),
        files = if(version == 2, do: ["cpu.max"], else: ["cpu.cfs_quota_us", "cpu.cfs_period_us"]),
        [quota, period] when quota > 0 <- [Enum.flat_map(files, &numbers(folder, &1))],
        do: quota / period
  end

  # A container sees only the end of the path, mounted as the top.
  defp folders(root, controller) do
    for line <- root |> Path.join("proc/self/cgroup") |> read() |> String.split("\n"),
        [_id, controllers, group] <- [String.split(line, ":", parts: 3)],
        controllers == "" or controller in String.split(controllers, ","),
        folder <- group |> Path.split() |> Enum.scan(&Path.join(&2, &1)) do
      {version, mount} = if controllers == "", do: {2, ""}, else: {1, controller}
      {version, Path.join([root, "sys/fs/cgroup", mount, folder])}
    end
  end

  defp numbers(folder, file) do
    for word <- folder |> Path.join(file) |> read() |> String.split(),
        {number, ""} <- [Integer.parse(word)],
        do: number
  end

  @doc "The text of a file of the system's, or none if this one lacks it."
  @spec read(Path.t()) :: String.t()
  def read(path) do
    case File.read(path) do
      {:ok, text} -> text
      {:error, _reason} -> ""
    end
  end
end
