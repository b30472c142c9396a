defmodule NxShard.Checkpoint.Files do
  @moduledoc false
  # File operations whose errors name the file.

  alias NxShard.CheckpointError

  @compile {:no_warn_undefined, :json}

  @most_json_bytes 32 * 1024 * 1024

  @spec fail!(Path.t(), String.t()) :: no_return()
  def fail!(path, problem), do: raise(CheckpointError, path: path, problem: problem)

  @doc "Shows a value that came from a file, which may be of any size."
  @spec show(term()) :: String.t()
  def show(value), do: inspect(value, limit: 8, printable_limit: 200, charlists: :as_lists)

  @doc "Unwraps the answer of an operation by which `path` was to be read or written."
  @spec ok!(:ok | :eof | {:ok, term()} | {:error, term()}, Path.t(), :read | :written) :: term()
  def ok!(:ok, _path, _verb), do: :ok
  def ok!({:ok, value}, _path, _verb), do: value
  def ok!(:eof, path, verb), do: cannot!(path, verb, :eof)
  def ok!({:error, reason}, path, verb), do: cannot!(path, verb, reason)

  @spec cannot!(Path.t(), :read | :written, term()) :: no_return()
  def cannot!(path, _verb, :eof), do: fail!(path, "is cut short")

  def cannot!(path, verb, reason) do
    where = if Node.alive?(), do: " on #{node()}"
    fail!(path, "cannot be #{verb}#{where}: #{:file.format_error(reason)}")
  end

  @spec size!(Path.t()) :: non_neg_integer()
  def size!(path) do
    case ok!(File.stat(path, time: :posix), path, :read) do
      %{type: :regular, size: size} -> size
      _other -> fail!(path, "is not a regular file")
    end
  end

  @spec read!(Path.t(), non_neg_integer(), non_neg_integer()) :: binary()
  def read!(_path, _start, 0), do: ""

  def read!(path, start, bytes) do
    answer = ok!(File.open(path, [:read, :raw], &:file.pread(&1, start, bytes)), path, :read)
    data = ok!(answer, path, :read)
    if byte_size(data) == bytes, do: data, else: cannot!(path, :read, :eof)
  end

  @doc "Makes a new file, which is on the disk when this returns. `fun` gets a function that appends."
  @spec create!(Path.t(), ((iodata() -> :ok) -> result)) :: result when result: term()
  def create!(path, fun) do
    synced!(path, [:write, :exclusive], fn file ->
      fun.(&ok!(:file.write(file, &1), path, :written))
    end)
  end

  @doc "Puts the names of a folder's files on the disk."
  @spec sync_folder!(Path.t()) :: :ok
  def sync_folder!(folder), do: synced!(folder, [:read, :directory], fn _file -> :ok end)

  defp synced!(path, modes, fun) do
    file = ok!(:file.open(path, [:raw | modes]), path, :written)

    try do
      tap(fun.(file), fn _result -> ok!(:file.sync(file), path, :written) end)
    after
      :file.close(file)
    end
  end

  @doc "The path of a file that `index` names, which must be in the same folder."
  @spec beside!(Path.t(), term()) :: Path.t()
  def beside!(index, name) do
    if not is_binary(name) or name in ["", ".", ".."] or String.contains?(name, ["/", "\\", "\0"]),
      do: fail!(index, "names #{show(name)}, which is not a file in its own folder")

    Path.join(Path.dirname(index), name)
  end

  @doc "The JSON object in a part of a file."
  @spec object!(Path.t(), non_neg_integer(), non_neg_integer()) :: map()
  def object!(path, start, bytes) do
    check_json_size!(path, bytes)
    text = read!(path, start, bytes)

    try do
      %{} = :json.decode(text)
    rescue
      _error -> fail!(path, "does not hold a valid JSON object in UTF-8")
    end
  end

  @doc "Refuses what `object!/3` would."
  @spec json!(map(), Path.t()) :: binary()
  def json!(object, path) do
    text = IO.iodata_to_binary(:json.encode(object))
    check_json_size!(path, byte_size(text))
    text
  end

  defp check_json_size!(path, bytes) do
    if bytes > @most_json_bytes,
      do: fail!(path, "has #{bytes} bytes of JSON, but the limit is #{@most_json_bytes}")
  end
end
