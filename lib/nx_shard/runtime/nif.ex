defmodule NxShard.Runtime.NIF do
  @moduledoc false

  @on_load :load

  @type buffer :: reference()
  @type program :: reference()
  @typedoc "Their ids. A number stands for the least busy device below it."
  @type devices :: [non_neg_integer()] | pos_integer()

  @type error :: {:error, String.t() | :out_of_memory | :no_thread | :cancelled | :deallocated}

  # Once this module has been purged, as `recompile` may do, the programs in the cache are void.
  defp load do
    if :ets.whereis(NxShard.Runtime.Cache) != :undefined,
      do: :ets.delete_all_objects(NxShard.Runtime.Cache)

    :erlang.load_nif(:filename.join(:code.priv_dir(:nx_shard), ~c"nx_shard"), 0)
  end

  @doc "Those that this CPU can run, best first."
  @spec instruction_sets() :: [String.t()]
  def instruction_sets, do: :erlang.nif_error(:not_loaded)

  @doc "Loads OpenBLAS. Gives its build and the kernel that it chose, or why a candidate was refused."
  @spec blas() :: {:ok, String.t(), String.t()} | {:error, String.t()}
  def blas, do: :erlang.nif_error(:not_loaded)

  @doc "Each device's id, runs and busy microseconds."
  @spec devices() :: [{non_neg_integer(), non_neg_integer(), non_neg_integer()}]
  def devices, do: :erlang.nif_error(:not_loaded)

  @doc "Live, pooled and peak bytes."
  @spec memory() :: {non_neg_integer(), non_neg_integer(), non_neg_integer()}
  def memory, do: :erlang.nif_error(:not_loaded)

  @spec physical_memory() :: pos_integer()
  def physical_memory, do: :erlang.nif_error(:not_loaded)

  @doc "The bytes of a buffer, or of a program with its constants. 0 for any other reference."
  @spec held_bytes(reference()) :: non_neg_integer()
  def held_bytes(_reference), do: :erlang.nif_error(:not_loaded)

  @doc "Sends the caller `{:grown, lowest}`, once, when the live bytes are `margin` above their lowest."
  @spec watch(non_neg_integer()) :: :ok
  def watch(_margin), do: :erlang.nif_error(:not_loaded)

  @doc "Cancels every run, joins every thread and empties the pool. A later run starts afresh."
  @spec stop() :: :ok
  def stop, do: :erlang.nif_error(:not_loaded)

  @doc "The CPU for each device whose thread starts from now on. Those past the list's end run anywhere."
  @spec pin_devices([non_neg_integer()]) :: :ok
  def pin_devices(_cpus), do: :erlang.nif_error(:not_loaded)

  @doc "A buffer that `write/3` must fill before anything else uses it."
  @spec blank(non_neg_integer()) :: {:ok, buffer()} | error()
  def blank(_bytes), do: :erlang.nif_error(:not_loaded)

  @doc "Spreads a binary over spans of a blank buffer, each an offset and a length."
  @spec write(buffer(), binary(), [{non_neg_integer(), pos_integer()}]) :: :ok
  def write(_buffer, _binary, _spans), do: :erlang.nif_error(:not_loaded)

  @doc "Wraps a binary, without copying a large one."
  @spec from_binary(binary(), pos_integer()) :: {:ok, buffer()} | {:error, :misaligned} | error()
  def from_binary(_binary, _alignment), do: :erlang.nif_error(:not_loaded)

  @spec to_binary(buffer()) :: {:ok, binary()} | error()
  def to_binary(_buffer), do: :erlang.nif_error(:not_loaded)

  @doc "Gives at least the first `bytes`. That only saves time for a packed or quantized buffer."
  @spec to_binary(buffer(), non_neg_integer()) :: {:ok, binary()} | error()
  def to_binary(_buffer, _bytes), do: :erlang.nif_error(:not_loaded)

  @doc "Rounds a matrix to blocks that go along `dimension`."
  @spec quantize(buffer(), :f32 | :bf16 | :f16, pos_integer(), pos_integer(), 0 | 1, 4 | 8) ::
          {:ok, buffer()} | error()
  def quantize(_buffer, _type, _rows, _columns, _dimension, _bits),
    do: :erlang.nif_error(:not_loaded)

  @doc "The bits, the dimension and the blocks of a quantized buffer, or nil for any other."
  @spec blocks(buffer()) :: {:ok, {4 | 8, 0 | 1, binary()} | nil} | error()
  def blocks(_buffer), do: :erlang.nif_error(:not_loaded)

  @spec checksum(binary()) :: non_neg_integer()
  def checksum(_binary), do: :erlang.nif_error(:not_loaded)

  @doc """
  Fills a buffer from files. A source is a path, an offset and runs of bytes, and each gives a checksum.
  For quantized blocks, `form` has the arguments of `quantize/6` after its first.
  """
  @spec read_files([source], pos_integer(), tuple() | nil) ::
          {:ok, {buffer(), [non_neg_integer()]}} | {:error, source, atom()} | error()
        when source: {Path.t(), non_neg_integer(), binary()}
  def read_files(_sources, _bytes, _form), do: :erlang.nif_error(:not_loaded)

  @doc "Keeps a buffer from being replaced by a packed one."
  @spec pin(buffer()) :: :ok | error()
  def pin(_buffer), do: :erlang.nif_error(:not_loaded)

  @doc "`NxShard.Runtime.Bytes` has the methods, and the numbers that each takes."
  @spec rearrange(binary(), atom(), [non_neg_integer()]) :: {:ok, binary()} | error()
  def rearrange(_binary, _method, _numbers), do: :erlang.nif_error(:not_loaded)

  @spec rearrange_dirty(binary(), atom(), [non_neg_integer()]) :: {:ok, binary()} | error()
  def rearrange_dirty(_binary, _method, _numbers), do: :erlang.nif_error(:not_loaded)

  @doc "It copies a binary that does not, so give it only the first bytes."
  @spec starts_on_byte?(binary()) :: boolean()
  def starts_on_byte?(_binary), do: :erlang.nif_error(:not_loaded)

  @doc "Also unpacks and pins it."
  @spec address(buffer()) :: {:ok, non_neg_integer()} | error()
  def address(_buffer), do: :erlang.nif_error(:not_loaded)

  @doc "Copies from anywhere in this process's memory. A bad address is an error."
  @spec from_address(non_neg_integer(), non_neg_integer()) :: {:ok, buffer()} | error()
  def from_address(_address, _bytes), do: :erlang.nif_error(:not_loaded)

  @doc "Another handle on the same bytes, which is deallocated separately."
  @spec share(buffer()) :: {:ok, buffer()} | error()
  def share(_buffer), do: :erlang.nif_error(:not_loaded)

  @spec deallocate(buffer()) :: :ok | :already_deallocated
  def deallocate(_buffer), do: :erlang.nif_error(:not_loaded)

  @doc "Sends `owner` the message `{:lease_ended, number}`, once, when it is ended or collected."
  @spec lease(pid(), non_neg_integer()) :: reference()
  def lease(_owner, _number), do: :erlang.nif_error(:not_loaded)

  @spec lease_held?(reference()) :: boolean()
  def lease_held?(_lease), do: :erlang.nif_error(:not_loaded)

  @spec end_lease(reference()) :: :ok | :already_deallocated
  def end_lease(_lease), do: :erlang.nif_error(:not_loaded)

  @doc "`isa` is an index into `instruction_sets/0`."
  @spec compile(iodata(), iodata(), non_neg_integer()) :: {:ok, program()} | error()
  def compile(_text, _constants, _isa), do: :erlang.nif_error(:not_loaded)

  @doc "The program's steps as text, its arena's bytes, and an estimate of each position's work."
  @spec describe(program()) :: {:ok, {String.t(), non_neg_integer(), [float()]}} | error()
  def describe(_program), do: :erlang.nif_error(:not_loaded)

  @doc "`NxShard.Runtime.Schedule` reads these."
  @spec steps(program()) :: [
          {pos_integer(), String.t(), :all | non_neg_integer(), float(), float(), binary()}
        ]
  def steps(_program), do: :erlang.nif_error(:not_loaded)

  @doc "The memory of one run's inputs, results and intermediates. Quantized inputs take less."
  @spec run_bytes(program(), [buffer()]) :: {:ok, non_neg_integer()} | error()
  def run_bytes(_program, _inputs), do: :erlang.nif_error(:not_loaded)

  @doc """
  Answers at once, or returns `{:started, run}` and later sends `{tag, answer}`. Before that it may send
  `{tag, {:call, callee, arguments}}`, and then waits for `answer/2` or `cancel/1`.
  """
  @spec run(program(), [buffer()], devices(), reference()) ::
          {:ok, [buffer()]} | {:started, reference()} | error()
  def run(_program, _inputs, _device_ids, _tag), do: :erlang.nif_error(:not_loaded)

  @doc "Like `run/4`. With `:timed`, the buffers come with each position's nanoseconds in each step, as u64s."
  @spec run(program(), [buffer()], devices(), reference(), [:timed | :flush_subnormals]) ::
          {:ok, [buffer()] | {[buffer()], binary()}} | {:started, reference()} | error()
  def run(_program, _inputs, _device_ids, _tag, _modes), do: :erlang.nif_error(:not_loaded)

  @spec answer(reference(), [buffer()]) :: {:ok, :started} | error()
  def answer(_run, _results), do: :erlang.nif_error(:not_loaded)

  @doc "Stops a run. It sends nothing once this has returned."
  @spec cancel(reference()) :: :ok
  def cancel(_run), do: :erlang.nif_error(:not_loaded)

  @doc "Cancels a run that lasts this much longer, and sends `{tag, :late}`, if a thread can be had."
  @spec cancel_after(reference(), non_neg_integer()) :: :ok
  def cancel_after(_run, _milliseconds), do: :erlang.nif_error(:not_loaded)
end
