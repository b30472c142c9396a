defmodule NxShard.DocsTest do
  use ExUnit.Case

  setup do: NxShard.Doctests.use_backend()

  doctest_file("README.md")
  doctest_file("docs/sharding.md")
  doctest_file("docs/jax.md")
  doctest_file("docs/backend_documentation/nx.md")

  test "the notebook's cells run" do
    cells =
      Regex.scan(~r/```elixir\n(.*?)```/s, File.read!("docs/sharding.livemd"),
        capture: :all_but_first
      )

    {values, _binding} =
      Enum.map_reduce(cells, [], fn [code], binding -> Code.eval_string(code, binding) end)

    assert %NxShard.Profile{} = List.last(values)
    assert Enum.all?(values, &(not (inspect(&1) =~ "Inspect.Error")))
  end
end
