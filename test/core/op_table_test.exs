defmodule NxShard.OpTableTest do
  use ExUnit.Case, async: true

  import NxShard.IR.OpTable

  alias NxShard.IR.{Functions, Op}

  test "every op has a sharding rule, or is marked as opaque" do
    for name <- names(), op = %Op{name: name} do
      module = Code.ensure_loaded!(definition(op))
      assert function_exported?(module, :rule, 3) != is(op, :opaque), "#{name}"
    end
  end

  test "the runtime has every elementwise function, with the same arity" do
    [header] = Path.wildcard("c_src/**/functions.h")

    native =
      for [_row, name, arity] <- Regex.scan(~r/X\(\w+, (\w+), (\d)/, File.read!(header)),
          do: {String.to_atom(name), String.to_integer(arity)}

    arithmetic = for {name, {arity, _class, _ops}} <- Functions.arithmetic(), do: {name, arity}
    assert (arithmetic ++ Enum.map(Functions.comparisons(), &{&1, 2})) -- native == []
  end
end
