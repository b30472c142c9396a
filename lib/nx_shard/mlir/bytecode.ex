defmodule NxShard.MLIR.Bytecode do
  @moduledoc false
  # Reads MLIR's bytecode into the ops that `NxShard.MLIR.Text.Parser` makes of text. MLIR's
  # docs/BytecodeFormat.md describes the format.
  #
  # Values are numbered. A region's numbers follow all of its parent's, or start again if the region
  # is isolated. A value gets its name from where it is defined, so no two share one.

  import Bitwise
  import NxShard.MLIR.Bytecode.Cursor

  alias NxShard.MLIR.Bytecode.{Container, Cursor, Dialects, Entries, Properties}
  alias NxShard.MLIR.Import.Ops
  alias NxShard.MLIR.{Op, Source}
  alias NxShard.MLIR.Text.Scanner

  # The parts that an op may have, in the order in which they are written.
  @parts [
    dictionary: 0x01,
    properties: 0x40,
    results: 0x02,
    operands: 0x04,
    successors: 0x08,
    use_lists: 0x20,
    regions: 0x10
  ]

  # It stands between the types of VHLO and those of Shardy's ops, which are the same here.
  @cast "builtin.unrealized_conversion_cast"

  @doc "Returns the outermost ops."
  @spec parse(Cursor.t()) :: [Op.t()]
  def parse(cursor) do
    file = Container.read(cursor)
    {attributes, types} = Entries.decode(file)

    scope = %{
      file: %{file | attributes: attributes, types: types},
      start: position(cursor),
      parent: nil,
      depth: 0,
      values: %{},
      next: 0,
      limit: 0
    }

    finish(block(file.ops, scope), "the section of ops").ops
  end

  defp block(cursor, scope) do
    {{count, params?}, rest} = flagged(cursor)
    {params, rest} = if params?, do: params(rest, scope.file), else: {[], rest}
    scope = define(scope, for({name, type} <- params, do: {{name, 0}, type}), cursor)

    {ops, {rest, _scope}} =
      Enum.flat_map_reduce(indices(rest, count), {rest, scope}, fn _index, {rest, scope} ->
        statement(rest, scope)
      end)

    {%{params: params, ops: ops}, rest}
  end

  defp params(cursor, file) do
    {params, rest} =
      list(cursor, fn cursor ->
        {{index, located?}, rest} = flagged(cursor)
        type = Entries.value!(fetch!(file.types, index, cursor, "type"), :value, cursor)
        {{"v#{position(cursor)}", type}, if(located?, do: elem(unsigned(rest), 1), else: rest)}
      end)

    {use_lists, rest} = byte(rest)
    {params, if(use_lists == 0, do: rest, else: skip_use_lists(rest, length(params)))}
  end

  defp define(scope, values, cursor) do
    next = scope.next + length(values)
    if next > scope.limit, do: damaged!(cursor, "a region has more values than it says")
    numbered = Enum.with_index(values, &{scope.next + &2, &1})
    %{scope | values: Enum.into(numbered, scope.values), next: next}
  end

  defp statement(cursor, scope) do
    {op, rest} = op(cursor, scope)

    if op.name == @cast do
      Op.fit!(op, op.inputs == op.outputs)
      names = Enum.map(op.operands, &elem(&1, 0))
      {[], {rest, define(scope, Enum.zip(names, op.outputs), cursor)}}
    else
      {[op], {rest, define(scope, Enum.zip(op.results, op.outputs), cursor)}}
    end
  end

  defp op(cursor, scope) do
    {{dialect, _op} = name, rest} = element(cursor, scope.file.op_names, "op name")
    op = %Op{name: Dialects.name(name, scope.parent), at: position(cursor), inputs: []}
    if op.name != @cast, do: Ops.check_known!(op)

    {mask, rest} = byte(rest)
    {_location, rest} = unsigned(rest)

    {op, rest} =
      for {part, bit} <- @parts, (mask &&& bit) != 0, reduce: {op, rest} do
        {op, rest} when part == :properties -> properties(op, name, rest, scope.file)
        {op, rest} -> part(part, op, rest, scope)
      end

    {Dialects.normalize(op, dialect), rest}
  end

  defp part(:dictionary, op, cursor, scope) do
    {entry, rest} = element(cursor, scope.file.attributes, "attribute")
    {%{op | attrs: Entries.value!(entry, :dictionary, cursor)}, rest}
  end

  defp part(:results, op, cursor, scope) do
    {entries, rest} = list(cursor, &element(&1, scope.file.types, "type"))
    outputs = Enum.map(entries, &Entries.value!(&1, :value, cursor))
    results = Enum.with_index(outputs, fn _type, index -> {"v#{op.at}", index} end)
    {%{op | outputs: outputs, results: results}, rest}
  end

  defp part(:operands, op, cursor, scope) do
    {numbers, rest} = list(cursor, &unsigned/1)

    values =
      Enum.map(numbers, &(scope.values[&1] || damaged!(cursor, "value #{&1} is undefined")))

    {names, types} = Enum.unzip(values)
    {%{op | operands: Enum.map(names, &{&1, op.at}), inputs: types}, rest}
  end

  defp part(:successors, op, _cursor, _scope), do: Op.invalid!(op, "it branches to other blocks")
  defp part(:use_lists, op, cursor, _scope), do: {op, skip_use_lists(cursor, length(op.outputs))}

  defp part(:regions, op, cursor, scope) do
    {{count, isolated?}, rest} = flagged(cursor)
    scope = %{scope | parent: op.name, depth: Scanner.deeper(scope.depth, op.at)}

    {regions, rest} =
      if isolated? do
        {{_name, section}, rest} = Container.section(rest, scope.start)
        inner = %{scope | values: %{}, limit: 0}
        {finish(repeat(section, count, &region(&1, op, inner)), "a section of regions"), rest}
      else
        repeat(rest, count, &region(&1, op, scope))
      end

    {%{op | regions: regions}, rest}
  end

  defp region(cursor, op, scope) do
    {blocks, rest} = unsigned(cursor)
    Op.check!(op, blocks == 1, "a region must have one block")
    {count, rest} = unsigned(rest)
    block(rest, %{scope | next: scope.limit, limit: scope.limit + count})
  end

  defp properties(op, name, cursor, file) do
    {blob, rest} = element(cursor, file.properties, "list of properties")

    case Properties.layout(name) do
      nil -> {op, rest}
      layout -> {%{op | attrs: Enum.into(named(op, layout, blob, file), op.attrs)}, rest}
    end
  end

  # Only VHLO promises to keep its layouts. The others have grown by optional properties at the end.
  defp named(op, layout, blob, file) do
    {bytes, _beyond} = blob
    numbers = if byte_size(bytes) <= 256, do: remaining(blob, &unsigned/1), else: []
    {known, added} = Enum.split(numbers, length(layout))

    if length(known) != length(layout) or Enum.any?(added, &(&1 != 0)) do
      Source.fail!(
        op,
        "NxShard does not know this form of #{op.name}. Unless the file is damaged, it is from " <>
          "another version of JAX. Save it with jax.export, whose format is stable"
      )
    end

    for {{key, optional?}, number} <- Enum.zip(layout, known), not optional? or number != 0 do
      index = if optional?, do: number >>> 1, else: number
      {key, Entries.value!(fetch!(file.attributes, index, blob, "attribute"), :any, blob)}
    end
  end

  # They give the order of each value's uses, which changes no result.
  defp skip_use_lists(cursor, 1), do: elem(use_list(cursor), 1)

  defp skip_use_lists(cursor, _values),
    do: elem(list(cursor, &use_list(elem(unsigned(&1), 1))), 1)

  defp use_list(cursor) do
    {{count, _pairs?}, rest} = flagged(cursor)
    repeat(rest, count, &unsigned/1)
  end
end
