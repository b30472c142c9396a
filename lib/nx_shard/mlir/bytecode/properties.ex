defmodule NxShard.MLIR.Bytecode.Properties do
  @moduledoc false
  # Bytecode lists an op's own attributes without their names, in alphabetical order, so reading them
  # takes a table. This has it for each op whose attributes NxShard uses. A `?` marks an optional one.

  alias NxShard.MLIR.Bytecode.AttributeCodes

  # The same in StableHLO and in the first version of VHLO's op, where none is optional.
  @common %{
    "broadcast" => ~w(broadcast_sizes),
    "broadcast_in_dim" => ~w(broadcast_dimensions),
    "cholesky" => ~w(lower?),
    "compare" => ~w(compare_type? comparison_direction),
    "composite" => ~w(composite_attributes? decomposition name version?),
    "concatenate" => ~w(dimension),
    "constant" => ~w(value),
    "custom_call" =>
      ~w(api_version? backend_config? call_target_name called_computations?
                        has_side_effect? operand_layouts? output_operand_aliases? result_layouts?),
    "dynamic_broadcast_in_dim" =>
      ~w(broadcast_dimensions known_expanding_dimensions? known_nonexpanding_dimensions?),
    "dynamic_iota" => ~w(iota_dimension),
    "dynamic_slice" => ~w(slice_sizes),
    "fft" => ~w(fft_length fft_type),
    "get_dimension_size" => ~w(dimension),
    "get_tuple_element" => ~w(index),
    "iota" => ~w(iota_dimension),
    "map" => ~w(dimensions),
    "pad" => ~w(edge_padding_high edge_padding_low interior_padding),
    "reduce" => ~w(dimensions),
    "reduce_precision" => ~w(exponent_bits mantissa_bits),
    "reduce_window" =>
      ~w(base_dilations? padding? window_dilations? window_dimensions window_strides?),
    "reverse" => ~w(dimensions),
    "rng_bit_generator" => ~w(rng_algorithm),
    "select_and_scatter" => ~w(padding? window_dimensions? window_strides?),
    "slice" => ~w(limit_indices start_indices strides),
    "sort" => ~w(dimension? is_stable?),
    "transpose" => ~w(permutation),
    "triangular_solve" => ~w(left_side lower transpose_a unit_diagonal),
    "all_gather" => ~w(all_gather_dim channel? replica_groups use_global_device_ids?),
    "all_reduce" => ~w(channel? replica_groups use_global_device_ids?),
    "all_to_all" => ~w(channel? concat_dimension replica_groups split_count split_dimension),
    "collective_broadcast" => ~w(channel? replica_groups),
    "collective_permute" => ~w(channel? source_target_pairs),
    "reduce_scatter" => ~w(channel? replica_groups scatter_dimension use_global_device_ids?)
  }

  @convolution ~w(batch_group_count feature_group_count lhs_dilation? precision_config?
                  rhs_dilation? window_reversal? window_strides?)

  @stablehlo %{
    "convolution" => ~w(dimension_numbers padding?) ++ @convolution,
    "dot_general" => ~w(algorithm? dot_dimension_numbers precision_config?),
    "dynamic_conv" => ["dimension_numbers" | @convolution],
    "dynamic_gather" => ~w(dimension_numbers indices_are_sorted?),
    "gather" => ~w(dimension_numbers indices_are_sorted? slice_sizes),
    "scatter" => ~w(indices_are_sorted? scatter_dimension_numbers unique_indices?)
  }

  @gather ["indices_are_sorted" | AttributeCodes.fields(:gather)]
  @scatter ~w(indices_are_sorted unique_indices) ++ AttributeCodes.fields(:scatter)
  @dot ["precision_config" | AttributeCodes.fields(:dot)]
  @batching ~w(operand_batching_dims start_indices_batching_dims input_batching_dims
               scatter_indices_batching_dims)

  @vhlo %{
    "all_gather_v2" => @common["all_gather"],
    "all_reduce_v2" => @common["all_reduce"],
    "all_to_all_v2" => @common["all_to_all"],
    "call_v1" => ~w(callee),
    "collective_broadcast_v2" => ["has_dynamic_root" | @common["collective_broadcast"]],
    "composite_v2" => @common["composite"],
    "convolution_v1" => ["padding" | @convolution] ++ AttributeCodes.fields(:convolution),
    "custom_call_v2" => ["result_tilings" | @common["custom_call"]],
    "dot_general_v1" => @dot,
    "dot_general_v2" =>
      @dot ++ ~w(accumulation_type allow_imprecise_accumulation lhs_component_count
                 lhs_precision_type num_primitive_operations rhs_component_count
                 rhs_precision_type),
    "dynamic_conv_v2" => @convolution ++ AttributeCodes.fields(:convolution),
    "dynamic_gather_v1" => @gather -- @batching,
    "dynamic_gather_v2" => @gather,
    "func_v1" => ~w(arg_attrs function_type res_attrs sym_name sym_visibility),
    "gather_v1" => ["slice_sizes" | @gather -- @batching],
    "gather_v2" => ["slice_sizes" | @gather],
    "scatter_v1" => @scatter -- @batching,
    "scatter_v2" => @scatter
  }

  @others %{
    {"chlo", "constant"} => ~w(value),
    {"func", "call"} => ~w(arg_attrs? callee no_inline? res_attrs?),
    {"func", "func"} =>
      ~w(arg_attrs? function_type no_inline? res_attrs? sym_name sym_visibility?),
    {"sdy", "all_gather"} => ~w(gathering_axes out_sharding),
    {"sdy", "all_reduce"} => ~w(out_sharding reduction_axes),
    {"sdy", "all_slice"} => ~w(out_sharding slicing_axes),
    {"sdy", "all_to_all"} => ~w(out_sharding params),
    {"sdy", "collective_permute"} => ~w(out_sharding),
    {"sdy", "constant"} => ~w(value),
    {"sdy", "manual_computation"} => ~w(in_shardings manual_axes out_shardings),
    {"sdy", "mesh"} => ~w(mesh sym_name),
    {"sdy", "propagation_barrier"} => ~w(allowed_direction),
    {"sdy", "reduce_scatter"} => ~w(out_sharding reduce_scatter_axes),
    {"sdy", "replicated_to_unreduced"} => ~w(axes out_sharding),
    {"sdy", "reshard"} => ~w(sharding),
    {"sdy", "sharded_to_unreduced"} => ~w(axes out_sharding),
    {"sdy", "sharding_constraint"} => ~w(sharding),
    {"sdy", "sharding_group"} => ~w(group_id)
  }

  @layouts [
             @others,
             for({op, keys} <- Map.merge(@common, @stablehlo), do: {{"stablehlo", op}, keys}),
             for({op, keys} <- @common, do: {{"vhlo", op <> "_v1"}, keys}),
             for({op, keys} <- @vhlo, do: {{"vhlo", op}, keys})
           ]
           |> Enum.concat()
           |> Map.new(fn {{dialect, _op} = name, keys} ->
             optional? = &(dialect != "vhlo" and String.ends_with?(&1, "?"))
             {name, Enum.sort(for key <- keys, do: {String.trim(key, "?"), optional?.(key)})}
           end)

  @doc "The keys in order, each with whether it is optional. Nil if NxShard needs none of them."
  @spec layout({dialect :: String.t(), op :: String.t()}) :: [{String.t(), boolean()}] | nil
  def layout(name), do: @layouts[name]
end
