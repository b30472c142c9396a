defmodule NxShard.IR.Ops.Reduce do
  @moduledoc false
  # A sum, product, maximum or minimum along some axes.

  use NxShard.IR.OpDef

  alias NxShard.IR.{Functions, Rule}

  @impl true
  def rule(%{attrs: %{kind: kind, axes: axes}}, [shape], _results) do
    %Rule{
      operands: [Rule.parallel(shape)],
      results: [for(dim <- Rule.dims(shape) -- axes, do: [dim])],
      reductions: Map.from_keys(axes, kind)
    }
  end

  @impl true
  def linear(%{attrs: %{kind: kind}}, [partial]), do: if(match?({^kind, _}, partial), do: partial)

  @impl true
  def words(%{attrs: attrs}, _graph), do: [:reduce, Functions.combiner(attrs.kind) | attrs.axes]

  @impl true
  def batch_attrs(attrs, rank), do: %{attrs | axes: Enum.map(attrs.axes, &(&1 + rank))}
end
