defmodule NxShard.Soak.NotebookTest do
  use ExUnit.Case

  @moduletag :soak
  @moduletag :tmp_dir
  @moduletag timeout: 900_000

  @notebook "docs/getting_started.livemd"

  # As Livebook does, this evaluates one cell at a time, with the notebook's path for __DIR__.
  @evaluate """
  [file | cells] = System.argv()
  evaluate = fn cell, {_value, binding} -> Code.eval_string(cell, binding, file: file) end
  {%module{}, _binding} = Enum.reduce(cells, {nil, []}, evaluate)
  IO.inspect(module)
  """

  test "the notebook runs from its first cell, in a VM of its own", %{tmp_dir: folder} do
    source = to_string(Mix.Project.config()[:nx_source])
    env = [{"MIX_INSTALL_DIR", folder}, {"NX_SHARD_NX", source}, {"MIX_ENV", nil}]
    args = ["-e", @evaluate, "--", Path.expand(@notebook) | NxShard.Guide.blocks(@notebook)]

    {output, status} = System.cmd("elixir", args, cd: folder, env: env, stderr_to_stdout: true)
    assert status == 0 and String.ends_with?(output, "NxShard.Profile\n"), output
  end
end
