defmodule NxShard.Guide do
  @moduledoc """
  Runs the Elixir blocks of a page in order, so that each sees the variables of those before it.

  A doctest cannot do that, as its variables end with its paragraph. Results under `iex>` prompts are
  checked as in a doctest.
  """

  import ExUnit.Assertions

  @doc "The text of a page's Elixir blocks."
  def blocks(path) do
    for [_all, code] <- Regex.scan(~r/^```elixir\n(.*?)^```/ms, File.read!(path)), do: code
  end

  @doc """
  Runs the blocks that do not install or configure anything, and returns their values and variables.

  `:given` has variables whose own blocks are left out. `:rewrite` is applied to each node of the code.
  """
  def run(path, opts \\ []) do
    given = Keyword.get(opts, :given, [])
    rewrite = Keyword.get(opts, :rewrite, & &1)
    left_out = ["Mix.install(", "config :" | for({name, _value} <- given, do: "#{name} = ")]

    examples =
      for block <- blocks(path),
          not String.starts_with?(block, left_out),
          example <- examples(block),
          do: example

    {result, warnings} =
      Code.with_diagnostics(fn ->
        Enum.map_reduce(examples, given, fn {code, expected}, binding ->
          quoted = code |> Code.string_to_quoted!() |> Macro.prewalk(rewrite)
          {value, binding} = Code.eval_quoted(quoted, binding, file: path)
          check(value, expected)
          {value, binding}
        end)
      end)

    assert warnings == []
    result
  end

  defp examples("iex> " <> _ = block) do
    for example <- String.split(block, ~r/^iex> /m, trim: true) do
      [code, expected] = String.split(example, "\n", parts: 2)
      {code, String.trim(expected)}
    end
  end

  defp examples(block), do: [{block, ""}]

  defp check(_value, ""), do: :ok
  defp check(value, "#" <> _ = expected), do: assert(inspect(value) == expected)
  defp check(value, expected), do: assert(value === elem(Code.eval_string(expected), 0))
end
