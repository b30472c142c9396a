defmodule NxShard.MLIR.Bytecode.AttributeCodes do
  @moduledoc false
  # How each dialect encodes its attributes, which get the values that `NxShard.MLIR.Text.Attributes`
  # gives their text. Those that mean nothing to NxShard, such as locations, are not read.

  alias NxShard.IR.Type
  alias NxShard.MLIR.Bytecode.{Cursor, Entries}
  alias NxShard.MLIR.{Source, Types}
  alias NxShard.MLIR.Text.Dense

  @any {:attributes, :any}
  @name {:attributes, :string}
  @integers {:list, :signed}
  @axes {:list, {:attributes, :axis}}

  @enums %{
    direction: ~w(EQ NE GE GT LE LT),
    compare_type: ~w(NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED),
    fft: ~w(FFT IFFT RFFT IRFFT),
    rng: ~w(DEFAULT THREE_FRY PHILOX),
    transpose: ~w(TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT),
    boolean: [false, true]
  }

  @structs %{
    dot: ~w(lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions
            rhs_contracting_dimensions),
    gather: ~w(offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims
               start_index_map index_vector_dim),
    scatter: ~w(update_window_dims inserted_window_dims input_batching_dims
                scatter_indices_batching_dims scatter_dims_to_operand_dims index_vector_dim),
    convolution: ~w(input_batch_dimension input_feature_dimension input_spatial_dimensions
                    kernel_input_feature_dimension kernel_output_feature_dimension
                    kernel_spatial_dimensions output_batch_dimension output_feature_dimension
                    output_spatial_dimensions)
  }

  @codes %{
    "builtin" => [
      list: 0,
      dictionary: 1,
      string: 2,
      symbol: 4,
      type: 6,
      unit: 7,
      integer: 8,
      resource: 16,
      array: 17,
      dense: 18
    ],
    "stablehlo" => [
      direction: 2,
      compare_type: 3,
      convolution: 4,
      dot: 5,
      fft: 6,
      gather: 7,
      rng: 9,
      scatter: 11,
      transpose: 12
    ],
    "vhlo" => [
      list: 1,
      boolean: 2,
      direction: 3,
      compare_type: 4,
      dictionary: 6,
      fft: 7,
      integer: 9,
      rng: 12,
      string: 14,
      dense: 15,
      transpose: 16,
      type: 17
    ],
    "sdy" => [
      manual_axes: 0,
      mesh_axis: 1,
      mesh: 2,
      sub_axis: 3,
      axis: 4,
      dimension: 5,
      sharding: 6,
      list: 7,
      unreduced: 15,
      list: 16,
      unreduced: 17
    ]
  }

  @names for {dialect, codes} <- @codes,
             {name, code} <- codes,
             into: %{},
             do: {{dialect, code}, name}

  @doc "The fields of a struct of dimension numbers. VHLO has an attribute for each."
  @spec fields(:convolution | :dot | :gather | :scatter) :: [String.t()]
  def fields(name), do: Map.fetch!(@structs, name)

  @spec encoding(String.t(), non_neg_integer(), Source.position()) :: Entries.encoding()
  def encoding(dialect, code, at), do: encoding(@names[{dialect, code}], at)

  defp encoding(nil, _at), do: {:other, [:rest], fn _unread -> :ignored end}
  defp encoding(:unit, _at), do: {:other, [], fn -> true end}
  defp encoding(:list, _at), do: {:other, [{:list, @any}], & &1}
  defp encoding(:dictionary, _at), do: {:dictionary, [{:list, {:pair, @name, @any}}], &Map.new/1}
  defp encoding(:string, _at), do: {:string, [:string], & &1}
  defp encoding(:symbol, _at), do: {:string, [@name], & &1}
  defp encoding(:type, _at), do: {:other, [{:types, :any}], & &1}
  defp encoding(:integer, _at), do: {:other, [{:types, :element}, :rest], &integer/2}

  defp encoding(:array, at),
    do: {:other, [{:types, :element}, :unsigned, :blob], &array(&1, &2, &3, at)}

  defp encoding(:dense, at),
    do: {:other, [{:types, :value}, :blob], &Dense.from_bytes(elem(&2, 0), &1, at)}

  defp encoding(:resource, at),
    do:
      Source.fail!(at, "NxShard reads a dense_resource only from text. Save the program as that")

  defp encoding(name, at) when is_map_key(@enums, name) do
    words = List.to_tuple(@enums[name])
    {:other, [:unsigned], &Cursor.fetch!(words, &1, {"", at}, "#{name}")}
  end

  defp encoding(name, _at) when is_map_key(@structs, name),
    do: {:other, [{:struct, Enum.map(@structs[name], &{&1, number_or_list(&1)})}], & &1}

  defp encoding(:manual_axes, _at), do: {:other, [{:list, @name}], & &1}
  defp encoding(:mesh_axis, _at), do: {:mesh_axis, [:string, :signed], &{&1, &2}}
  defp encoding(:sub_axis, _at), do: {:sub_axis, [:signed, :signed], &{&1, &2}}
  defp encoding(:dimension, _at), do: {:dimension, [@axes, :byte, :flagged], &dimension/3}

  defp encoding(:mesh, _at) do
    {:other, [{:list, {:attributes, :mesh_axis}}, @integers], &{:mesh, &1, if(&2 != [], do: &2)}}
  end

  defp encoding(:axis, _at) do
    {:axis, [:string, {:optional, {:attributes, :sub_axis}}],
     &if(&2, do: Tuple.insert_at(&2, 0, &1), else: &1)}
  end

  defp encoding(:sharding, at),
    do: {:other, [@any, {:list, {:attributes, :dimension}}, @axes], &sharding(&1, &2, &3, [], at)}

  # The kind of reduction may follow. It does not matter, since no value stays unreduced.
  defp encoding(:unreduced, at) do
    {:other, [@any, {:list, {:attributes, :dimension}}, @axes, @axes, :rest],
     fn mesh, dims, replicated, unreduced, _kind ->
       sharding(mesh, dims, replicated, unreduced, at)
     end}
  end

  defp number_or_list(key),
    do: if(String.ends_with?(key, ["_dim", "_dimension"]), do: :signed, else: @integers)

  defp dimension(axes, closed, {priority, _given?}), do: {axes, closed == 0, priority}

  defp sharding(mesh, dims, replicated, unreduced, at) do
    if not (is_binary(mesh) or match?({:mesh, _axes, _ids}, mesh)),
      do: Cursor.damaged!({"", at}, "a sharding has no mesh")

    %{mesh: mesh, dims: dims, replicated: replicated, unreduced: unreduced}
  end

  # The bits are stored without their sign.
  defp integer(name, cursor) do
    case Types.element(name) do
      :bool ->
        Cursor.finish(Cursor.byte(cursor), "a boolean") != 0

      {family, bits} = type when family in [:s, :u] ->
        read = if bits <= 8, do: Cursor.byte(cursor), else: Cursor.signed(cursor)
        Types.wrap(Cursor.finish(read, "an integer"), type)

      _other ->
        :ignored
    end
  end

  defp array(name, count, {bytes, _beyond}, at) do
    case Types.element(name) do
      :bool ->
        for <<byte <- bytes>>, do: byte != 0

      {:s, _bits} = type when byte_size(bytes) > 0 ->
        if byte_size(bytes) != count * Type.width(type),
          do: Cursor.damaged!({"", at}, "an array of #{count} has #{byte_size(bytes)} bytes")

        Dense.integers(Dense.from_bytes(bytes, {type, {count}}, at))

      _other ->
        if count == 0, do: [], else: :ignored
    end
  end
end
