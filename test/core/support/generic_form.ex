defmodule NxShard.GenericForm do
  @moduledoc false
  # Prints parsed ops in MLIR's generic syntax, so that a test can change their structure.

  alias NxShard.MLIR.{Op, Types}
  alias NxShard.MLIR.Text.Dense

  @doc "The op, and all those in its regions, must have their `inputs`."
  @spec print(Op.t()) :: String.t()
  def print(op) do
    results = if op.results != [], do: join(op.results, &name/1) <> " = "
    regions = if op.regions != [], do: "(#{join(op.regions, &region/1)})"

    ~s|#{results}"#{op.name}"(#{join(op.operands, &name(elem(&1, 0)))}) #{regions} | <>
      "#{attribute(op.attrs)} : #{attribute({op.inputs || [], op.outputs})}\n"
  end

  defp region(%{params: params, ops: ops}) do
    params = join(params, fn {param, type} -> "#{name({param, 0})}: #{Types.format(type)}" end)
    "{ ^bb0(#{params}):\n#{Enum.map_join(ops, &print/1)}}"
  end

  defp name({name, index}), do: "%#{String.replace(name, ["(", ")"], "_")}_#{index}"

  defp attribute(%Dense{type: {:bool, _shape} = type, data: <<bit>>}),
    do: "dense<#{bit == 1}> : #{Types.format(type)}"

  defp attribute(%Dense{type: type, data: data}),
    do: ~s(dense<"0x#{Base.encode16(data)}"> : #{Types.format(type)})

  defp attribute(%{mesh: mesh, dims: dims} = sharding) do
    dims =
      join(dims, fn {axes, open?, _priority} -> axes(axes ++ if(open?, do: [:open], else: [])) end)

    mesh = if is_binary(mesh), do: "@" <> mesh, else: "mesh" <> mesh(mesh)
    "#sdy.sharding<#{mesh}, [#{dims}], unreduced=#{axes(sharding.unreduced)}>"
  end

  defp attribute(%{} = attrs),
    do: "{#{join(attrs, fn {key, value} -> "#{inspect(key)} = #{attribute(value)}" end)}}"

  defp attribute({:mesh, _axes, _ids} = mesh), do: "#sdy.mesh" <> mesh(mesh)
  defp attribute({:float, digits}), do: digits
  defp attribute({inputs, outputs}), do: "#{Types.format(inputs)} -> #{Types.format(outputs)}"
  defp attribute(list) when is_list(list), do: "[#{join(list, &attribute/1)}]"
  defp attribute(:ignored), do: "#ignored"
  defp attribute(scalar), do: inspect(scalar)

  defp mesh({:mesh, axes, _ids}),
    do: "<[#{join(axes, fn {name, size} -> "#{inspect(name)}=#{size}" end)}]>"

  defp axes(axes), do: "{#{join(axes, &axis/1)}}"

  defp axis(:open), do: "?"
  defp axis({name, before, size}), do: "#{inspect(name)}:(#{before})#{size}"
  defp axis(name), do: inspect(name)

  defp join(items, fun), do: Enum.map_join(items, ", ", fun)
end
