defmodule NxShard.Npy.Npz do
  @moduledoc false
  # Reads what `numpy.savez` and `numpy.savez_compressed` write: a zip archive of `.npy` files.

  alias NxShard.{Array, Npy}

  @doc "The arrays of an archive in the order in which they were saved, or the one of an `.npy` file."
  @spec read!(Path.t()) :: [Array.t()]
  def read!(path) do
    case File.read!(path) do
      "PK" <> _rest = archive ->
        for {name, bytes} <- members!(archive, path), do: decode!(bytes, "#{path}: #{name}")

      bytes ->
        [decode!(bytes, path)]
    end
  end

  defp members!(archive, path) do
    case :zip.extract(archive, [:memory]) do
      {:ok, members} ->
        members

      {:error, reason} ->
        raise ArgumentError,
              "#{path}: this .npz archive is damaged or cut short (#{cause(reason)}). " <>
                "Save it again with numpy.savez"
    end
  end

  # The zip module also returns its own crashes, whose stack traces say nothing about the file.
  defp cause(reason) when is_atom(reason), do: reason

  defp cause({member, reason}) when is_list(member) and is_atom(reason),
    do: "#{reason} in #{member}"

  defp cause(_crash), do: :unreadable

  defp decode!(bytes, name) do
    Npy.decode!(bytes)
  rescue
    error in ArgumentError -> reraise ArgumentError, "#{name}: #{error.message}", __STACKTRACE__
  end
end
