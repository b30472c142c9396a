defmodule NxShard.IR.Ops.Map do
  @moduledoc false
  # An elementwise function of `NxShard.IR.Functions`.

  use NxShard.IR.OpDef

  alias NxShard.IR.{Expr, Functions, PerDevice, Rule}

  @impl true
  def rule(_op, operands, results), do: Rule.elementwise(operands, results)

  @impl true
  def linear(op, partials) do
    with [{kind, _axes} = partial] <- partials |> Enum.filter(& &1) |> Enum.uniq(),
         true <- Functions.linear?(op.attrs.function, kind, Enum.map(partials, &(&1 != nil))) do
      partial
    else
      _other -> nil
    end
  end

  @impl true
  def words(op, _graph), do: [:map, op.attrs.function]

  @impl true
  def updates(op), do: [op.args]

  @impl true
  def batch(op, args, lead, [{type, shape}]) do
    widen = fn
      %Expr{shape: {}} = scalar -> Expr.broadcast(scalar, shape)
      x -> PerDevice.broadcast(x, lead, shape)
    end

    [Expr.map(op.attrs.function, Enum.map(args, widen), type)]
  end
end
