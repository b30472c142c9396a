defmodule NxShard.Passes.Manual.Lift do
  @moduledoc false
  # Restates an op of a manual region for all devices at once, on `NxShard.IR.PerDevice` values.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Op, PerDevice, Rebuild, Type}

  @doc "`lead` has the sizes of the leading dimensions, which the results' `types` already include."
  @spec op(Op.t(), [PerDevice.t() | Expr.t()], [pos_integer()], [{Type.t(), tuple()}]) :: [
          Expr.t()
        ]
  def op(%Op{name: name}, _args, _lead, _types) when name in [:call, :tap] do
    raise ArgumentError,
          "a callback takes whole tensors, so it cannot stand inside NxShard.shard_map/4"
  end

  def op(%Op{name: :add_dependency}, args, lead, _types) do
    [x | others] = Enum.map(args, &PerDevice.spread(&1, lead))
    [Expr.add_dependency(x, others)]
  end

  def op(%Op{name: :constrain}, [x | _alike], lead, _types), do: [PerDevice.spread(x, lead)]

  def op(%Op{name: :map, attrs: %{function: function}}, args, lead, [{type, shape}]) do
    widen = fn
      %Expr{shape: {}} = scalar ->
        Expr.broadcast(scalar, shape)

      x ->
        with node <- PerDevice.spread(x, lead), do: Expr.broadcast(node, shape, Expr.axes(node))
    end

    [Expr.map(function, Enum.map(args, widen), type)]
  end

  def op(%Op{name: :pad, attrs: %{amounts: amounts}}, [x, fill], lead, [{type, shape}]) do
    {x, amounts} = {PerDevice.spread(x, lead), Enum.map(lead, fn _ -> {0, 0, 0} end) ++ amounts}

    case fill do
      %Expr{} ->
        [Expr.pad(x, fill, amounts)]

      %PerDevice{} ->
        inside =
          Expr.pad(
            Expr.broadcast(Expr.scalar(1, {:u, 8}), x.shape),
            Expr.scalar(0, {:u, 8}),
            amounts
          )

        fill =
          with node <- PerDevice.spread(fill, lead),
               do: Expr.broadcast(node, shape, Expr.axes(node))

        [Elementwise.select(inside, Expr.pad(x, Expr.scalar(0, type), amounts), fill, type)]
    end
  end

  def op(op, args, lead, types) do
    op = %{op | attrs: shift(op.name, op.attrs, length(lead))}
    Rebuild.copy(op, Enum.map(args, &PerDevice.spread(&1, lead)), types)
  end

  defp shift(:view, view, rank) do
    dims = for {dim, step} <- view.dims, do: {dim && dim + rank, step}

    %{
      starts: List.duplicate(0, rank) ++ view.starts,
      dims: Enum.map(0..(rank - 1)//1, &{&1, 1}) ++ dims
    }
  end

  defp shift(:dot, %{labels: labels}, rank) do
    %{
      labels:
        for(side <- labels, do: Enum.to_list(0..(rank - 1)//1) ++ Enum.map(side, &(&1 + rank)))
    }
  end

  defp shift(name, attrs, rank) do
    attrs = if name in [:gather, :scatter], do: Map.put_new(attrs, :shared, 0), else: attrs

    Map.new(attrs, fn
      {:axes, axes} -> {:axes, Enum.map(axes, &(&1 + rank))}
      {key, count} when key in [:axis, :batch, :shared] -> {key, count + rank}
      other -> other
    end)
  end
end
