defmodule NxShard.DocsTest do
  use ExUnit.Case

  setup do: NxShard.Doctests.use_backend()

  doctest_file("README.md")
  doctest_file("docs/sharding.md")
  doctest_file("docs/backend_documentation/nx.md")
end
