defmodule NxShard.IR.Expr do
  @moduledoc false
  # Constructors for the ops of `NxShard.IR.OpTable`. Each returns a node that points at its
  # operands; `NxShard.IR.Linearize` turns the nodes into a graph. Nodes share structure, so never
  # copy, hash or print one.

  import Kernel, except: [tap: 2]

  alias NxShard.IR.{Functions, Type, View}

  defstruct [:id, :op, :type, :shape, args: [], attrs: %{}, regions: []]

  @typedoc "No node that is older than `since` can belong to the region."
  @type region :: %{since: integer(), params: [t()], results: [t()]}

  @typedoc "A node with several results has no type or shape, and is read through `:result` nodes."
  @type t :: %__MODULE__{
          id: integer(),
          op: atom(),
          type: Type.t() | nil,
          shape: tuple() | nil,
          args: [t()],
          attrs: map(),
          regions: [region()]
        }

  @type kind :: :sum | :product | :max | :min | :and | :or | :xor

  @comparisons Functions.comparisons()

  @doc "Ids grow with time, so sorting by id puts operands first."
  @spec next_id() :: integer()
  def next_id, do: System.unique_integer([:monotonic])

  @spec new(atom(), [t()], Type.t(), tuple(), map()) :: t()
  def new(op, args, type, shape, attrs \\ %{}) do
    %__MODULE__{id: next_id(), op: op, args: args, type: type, shape: shape, attrs: attrs}
  end

  @doc "Makes a node with a result for each `{type, shape}`."
  @spec new_multiple(atom(), [t()], [{Type.t(), tuple()}], map(), [region()]) :: [t()]
  def new_multiple(op, args, types, attrs, regions \\ []) do
    attrs = Map.put(attrs, :types, types)
    node = %__MODULE__{id: next_id(), op: op, args: args, attrs: attrs, regions: regions}

    Enum.with_index(types, fn {type, shape}, index ->
      new(:result, [node], type, shape, %{index: index})
    end)
  end

  @spec parameter(Type.t(), tuple()) :: t()
  def parameter(type, shape), do: new(:parameter, [], type, shape)

  @spec constant(binary(), Type.t(), tuple()) :: t()
  def constant(data, type, shape), do: new(:constant, [], type, shape, %{data: data})

  @spec scalar(number(), Type.t()) :: t()
  def scalar(number, type) do
    case Type.encode(number, type) do
      {:ok, data} -> constant(data, type, {})
      :error -> convert(constant(<<number::float-native-64>>, {:f, 64}, {}), type)
    end
  end

  @spec full(number(), Type.t(), tuple()) :: t()
  def full(number, type, shape), do: broadcast(scalar(number, type), shape)

  @doc "A constant of integers, which is a vector unless it has a `shape`."
  @spec integers([integer()], Type.t(), tuple() | nil) :: t()
  def integers(numbers, type, shape \\ nil) do
    data = for number <- numbers, into: <<>>, do: elem(Type.encode(number, type), 1)
    constant(data, type, shape || {length(numbers)})
  end

  @doc "The f32 with these bits, such as an infinity, in any type."
  @spec from_bits(non_neg_integer(), Type.t()) :: t()
  def from_bits(bits, type), do: convert(constant(<<bits::native-32>>, {:f, 32}, {}), type)

  @doc "The value of a scalar constant, if it is an integer or a finite f32 or f64."
  @spec to_number(t()) :: {:ok, number()} | :error
  def to_number(%__MODULE__{op: :constant, shape: {}} = x), do: Type.decode(x.attrs.data, x.type)
  def to_number(%__MODULE__{}), do: :error

  @doc "Counts in row-major order through `axes`, and repeats along the others."
  @spec iota(tuple(), [non_neg_integer()]) :: t()
  def iota(shape, axes) do
    type = if Tuple.product(shape) < 0x20000000, do: {:s, 32}, else: {:s, 64}
    new(:iota, [], type, shape, %{axes: axes})
  end

  @doc "Reads `x` through an affine map of indices. See `NxShard.IR.View`."
  @spec view(t(), tuple(), View.t()) :: t()
  def view(%__MODULE__{op: :view, args: [source], attrs: inner}, shape, view) do
    view(source, shape, View.compose(inner, view))
  end

  def view(x, shape, view) do
    view = View.canonical(view, shape)

    if shape == x.shape and view == View.identity(shape),
      do: x,
      else: new(:view, [x], x.type, shape, view)
  end

  @doc "Dimension `i` of `x` becomes `axes[i]`. By default the last dimensions line up."
  @spec broadcast(t(), tuple(), [non_neg_integer()] | nil) :: t()
  def broadcast(x, shape, axes \\ nil)
  def broadcast(%__MODULE__{shape: shape} = x, shape, nil), do: x

  def broadcast(x, shape, axes) do
    axes = axes || Enum.to_list((tuple_size(shape) - rank(x))..(tuple_size(shape) - 1)//1)
    view(x, shape, View.broadcast(x.shape, shape, axes))
  end

  @spec transpose(t(), [non_neg_integer()]) :: t()
  def transpose(x, axes) do
    shape = axes |> Enum.map(&elem(x.shape, &1)) |> List.to_tuple()
    view(x, shape, %{starts: Enum.map(axes, fn _ -> 0 end), dims: Enum.map(axes, &{&1, 1})})
  end

  @doc "Undoes `transpose/2`."
  @spec untranspose(t(), [non_neg_integer()]) :: t()
  def untranspose(x, axes), do: transpose(x, View.argsort(axes))

  @spec move_axis(t(), non_neg_integer(), non_neg_integer()) :: t()
  def move_axis(x, from, to),
    do: transpose(x, x |> axes() |> List.delete(from) |> List.insert_at(to, from))

  @doc "Takes `{start, count, step}` of each dimension."
  @spec slice(t(), [{integer(), pos_integer(), integer()}]) :: t()
  def slice(x, ranges) do
    view(x, ranges |> Enum.map(&elem(&1, 1)) |> List.to_tuple(), %{
      starts: Enum.map(ranges, &elem(&1, 0)),
      dims: Enum.with_index(ranges, fn {_start, _count, step}, dim -> {dim, step} end)
    })
  end

  @doc "Like `slice/2`, for the dimensions in `ranges`. The others stay whole."
  @spec slice_axes(t(), %{non_neg_integer() => {integer(), pos_integer(), integer()}}) :: t()
  def slice_axes(x, ranges) do
    slice(x, for(dim <- axes(x), do: Map.get(ranges, dim, {0, elem(x.shape, dim), 1})))
  end

  @spec reverse(t(), [non_neg_integer()]) :: t()
  def reverse(x, axes),
    do: slice_axes(x, Map.new(axes, &{&1, {elem(x.shape, &1) - 1, elem(x.shape, &1), -1}}))

  @spec reshape(t(), tuple()) :: t()
  def reshape(%__MODULE__{op: :reshape, args: [source]}, shape), do: reshape(source, shape)

  def reshape(x, shape) do
    cond do
      view = View.unit_reshape(x.shape, shape) -> view(x, shape, view)
      element = uniform(x) -> broadcast(element, shape)
      true -> new(:reshape, [x], x.type, shape)
    end
  end

  @doc "Applies an elementwise function of the runtime. Operands are scalars or share one shape."
  @spec map(atom(), [t()], Type.t() | nil) :: t()
  def map(function, args, type \\ nil) do
    type = type || if function in @comparisons, do: {:u, 8}, else: List.last(args).type
    shape = Enum.find_value(args, {}, &(&1.shape != {} && &1.shape))
    args = Enum.map(args, &(uniform(&1) || &1))

    if Enum.all?(args, &(&1.shape == {})),
      do: broadcast(new(:map, args, type, {}, %{function: function}), shape),
      else: new(:map, args, type, shape, %{function: function})
  end

  @doc "The scalar that `x` repeats, if it plainly does."
  @spec uniform(t()) :: t() | nil
  def uniform(%__MODULE__{shape: {}} = x), do: x
  def uniform(%__MODULE__{op: :view, args: [%{shape: {}} = element]}), do: element
  def uniform(%__MODULE__{}), do: nil

  @spec convert(t(), Type.t()) :: t()
  def convert(%__MODULE__{type: type} = x, type), do: x

  def convert(x, type) do
    # Larger integers would be rounded twice on their way through an Elixir float.
    with {:ok, number} when abs(number) < 0x20000000000000 <- to_number(uniform(x) || x),
         {:ok, data} <- Type.encode(number, type) do
      broadcast(constant(data, type, {}), x.shape)
    else
      _ -> map(:convert, [x], type)
    end
  end

  @spec reduce(kind(), t(), [non_neg_integer()]) :: t()
  def reduce(_kind, x, []), do: x

  def reduce(kind, x, axes) do
    shape = List.to_tuple(for dim <- axes(x), dim not in axes, do: elem(x.shape, dim))
    new(:reduce, [x], x.type, shape, %{kind: kind, axes: Enum.sort(axes)})
  end

  @doc """
  Sums products. Each dimension of an operand has a label: the result's dimension that it is, or
  from the result's rank on, a contraction that both operands have.
  """
  @spec dot(t(), [non_neg_integer()], t(), [non_neg_integer()], tuple()) :: t()
  def dot(a, a_labels, b, b_labels, shape) do
    new(:dot, [a, b], a.type, shape, %{labels: [a_labels, b_labels]})
  end

  @spec concatenate([t(), ...], non_neg_integer()) :: t()
  def concatenate([only], _axis), do: only

  def concatenate([first | _] = parts, axis) do
    shape = put_elem(first.shape, axis, parts |> Enum.map(&elem(&1.shape, axis)) |> Enum.sum())
    new(:concatenate, parts, first.type, shape, %{axis: axis})
  end

  @doc "Pads each dimension by `{low, high, interior}`. A negative edge crops."
  @spec pad(t(), t(), [{integer(), integer(), non_neg_integer()}]) :: t()
  def pad(x, fill, config) do
    amounts = for {low, high, interior} <- config, do: {max(low, 0), max(high, 0), interior}
    shape = padded_shape(x.shape, amounts)
    cropped = padded_shape(x.shape, config)

    padded =
      if shape == x.shape, do: x, else: new(:pad, [x, fill], x.type, shape, %{amounts: amounts})

    slice(padded, Enum.zip_with(config, Tuple.to_list(cropped), &{max(-elem(&1, 0), 0), &2, 1}))
  end

  defp padded_shape(shape, config) do
    config
    |> Enum.zip_with(Tuple.to_list(shape), fn {low, high, interior}, size ->
      low + size + interior * (size - 1) + high
    end)
    |> List.to_tuple()
  end

  @doc """
  Takes a window of `x` for each row of the s64 `indices`, which give its starts along `axes`.

  `sizes` are the window's along `axes`; it spans the other dimensions. The result has the rows'
  dimensions, then the window's. Starts are clamped. With the attribute `shared`, that many leading
  dimensions are common to `x` and the rows.
  """
  @spec gather(t(), t(), [non_neg_integer()], [pos_integer()]) :: t()
  def gather(x, indices, axes, sizes) do
    new(:gather, [x, indices], x.type, windows_shape(x, indices, axes, sizes), %{axes: axes})
  end

  @doc "The inverse of `gather/4`: copies or adds windows in order, and skips those out of range."
  @spec scatter(:copy | :add, t(), t(), t(), [non_neg_integer()]) :: t()
  def scatter(function, x, indices, windows, axes) do
    new(:scatter, [x, indices, windows], x.type, x.shape, %{function: function, axes: axes})
  end

  @spec windows_shape(t(), t(), [non_neg_integer()], [pos_integer()]) :: tuple()
  def windows_shape(x, indices, axes, sizes) do
    window =
      axes |> Enum.zip(sizes) |> Enum.reduce(x.shape, &put_elem(&2, elem(&1, 0), elem(&1, 1)))

    List.to_tuple(Enum.drop(Tuple.to_list(indices.shape), -1) ++ Tuple.to_list(window))
  end

  @doc """
  Binds `x` to an annotation, or to `{spec, names}` that a user wrote, which waits for a mesh.
  Lower priorities spread first.
  """
  @spec constrain(t(), list() | struct() | {term(), [atom()]}, non_neg_integer()) :: t()
  def constrain(x, spec, priority \\ 0) do
    new(:constrain, [x], x.type, x.shape, %{spec: spec, priority: priority})
  end

  @doc "Is `x`, but lets shardings pass between it and `others`, which have its shape."
  @spec shard_alike(t(), [t()]) :: t()
  def shard_alike(x, others),
    do: %{constrain(x, List.duplicate(:open, rank(x))) | args: [x | others]}

  @doc """
  Runs one of the runtime's routines on each member of a batch, which is the first `batch_rank`
  dimensions of every operand. `results` give the type and the shape for one member.
  """
  @spec routine(atom(), [integer()], [t(), ...], non_neg_integer(), [{Type.t(), tuple()}]) :: [
          t()
        ]
  def routine(name, options, [first | _] = operands, batch_rank, results) do
    batch = first.shape |> Tuple.to_list() |> Enum.take(batch_rank)
    types = for {type, core} <- results, do: {type, List.to_tuple(batch ++ Tuple.to_list(core))}

    for {_type, shape} <- types, Tuple.product(shape) > 2 ** 44 do
      raise ArgumentError,
            "#{name} of shape #{inspect(first.shape)} gives shape #{inspect(shape)}, " <>
              "and a tensor's limit is 2^44 elements"
    end

    new_multiple(:routine, operands, types, %{name: name, options: options, batch: batch_rank})
  end

  @doc "Has the host compute results from whole tensors. It finds `function` by `Graph.callees/1`."
  @spec call(term(), [t()], [{Type.t(), tuple()}]) :: [t()]
  def call(function, operands, types) do
    new_multiple(:call, operands, types, %{callee: callee(), host: function})
  end

  @doc "Shows the operands to the host. Returns a token, and happens only if something depends on that."
  @spec tap(term(), [t()]) :: t()
  def tap(function, operands),
    do: new(:tap, operands, {:u, 8}, {}, %{callee: callee(), host: function})

  @doc "Is `x`, but needs `others` to be computed first. It reads and copies nothing."
  @spec add_dependency(t(), [t()]) :: t()
  def add_dependency(x, []), do: x
  def add_dependency(x, others), do: new(:add_dependency, [x | others], x.type, x.shape)

  @doc "A number for a call to the host that no other has."
  @spec callee() :: non_neg_integer()
  def callee, do: rem(System.unique_integer([:positive, :monotonic]), 0x100000000000)

  @doc """
  Loops while `test` maps the state to a u8 scalar other than 0. `step` maps it to the next state.

  The two functions must share no node that they make.
  """
  @spec while([t()], ([t()] -> t()), ([t()] -> [t()])) :: [t()]
  def while(initial, test, step) do
    since = next_id()
    params = Enum.map(initial, &parameter(&1.type, &1.shape))
    loop(initial, since, params, [[test.(params)], step.(params)])
  end

  @doc "A `while/3` whose test and step have been built from `params`, which were made after `since`."
  @spec loop([t()], integer(), [t()], [[t()]], map()) :: [t()]
  def loop(initial, since, params, [_test, _step] = results, attrs \\ %{}) do
    regions = for results <- results, do: %{since: since, params: params, results: results}
    new_multiple(:while, initial, Enum.map(initial, &{&1.type, &1.shape}), attrs, regions)
  end

  @doc "Chooses by a u8 scalar. Each branch's results were made after `since`, or come from outside."
  @spec branch(t(), integer(), [t()], [t()]) :: [t()]
  def branch(predicate, since, yes, no) do
    regions = for results <- [yes, no], do: %{since: since, params: [], results: results}
    new_multiple(:if, [predicate], Enum.map(yes, &{&1.type, &1.shape}), %{}, regions)
  end

  @spec rank(t()) :: non_neg_integer()
  def rank(x), do: tuple_size(x.shape)

  @spec axes(t()) :: [non_neg_integer()]
  def axes(x), do: Enum.to_list(0..(rank(x) - 1)//1)
end
