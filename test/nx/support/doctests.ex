defmodule NxShard.Doctests do
  @moduledoc """
  Runs a module's doctests on the backend, and drops none.

      use NxShard.Doctests,
        of: Nx,
        at_least_exact: 950,
        inexact: [{:tanh, 1, "the vector tanh errs by up to 3 ulp", rtol: 1.0e-15}]

  Every doctest must match digit for digit, except those of the functions in `:inexact`. Where one
  of those differs, its text must still match but for the numbers, which must be within `:rtol` and
  `:atol`. With `check: fun` in place of tolerances, `fun` gets a map of the example's `:code`, its
  `:value`, the `:expected` text and the `:binding` before it, and must assert what matters.
  """

  import ExUnit.Assertions

  defmacro __using__(opts) do
    module = Keyword.fetch!(opts, :of)
    inexact = Keyword.fetch!(opts, :inexact)
    except = for {:{}, _meta, [name, arity, _reason, _how]} <- inexact, do: {name, arity}

    quote do
      use ExUnit.Case

      setup do: NxShard.Doctests.use_backend()

      doctest unquote(module), except: unquote(except)

      test "the other doctests of #{inspect(unquote(module))} hold by value" do
        NxShard.Doctests.check(unquote(module), unquote(inexact), unquote(opts[:at_least_exact]))
      end
    end
  end

  def use_backend do
    Application.put_env(:nx_shard, :add_backend_on_inspect, false)
    ExUnit.Callbacks.on_exit(fn -> Application.delete_env(:nx_shard, :add_backend_on_inspect) end)
    Nx.default_backend(NxShard.Backend)
    Nx.Defn.default_options(compiler: NxShard)
    :ok
  end

  def check(module, inexact, at_least_exact) do
    doctests = doctests(module)

    differing =
      for {name, arity, _reason, how} <- inexact,
          assert(doctests[{name, arity}] not in [nil, []], "#{name}/#{arity} has no doctests"),
          examples <- doctests[{name, arity}],
          not exact?(examples, how),
          do: {name, arity}

    exact = doctests |> Map.values() |> Enum.concat() |> length() |> Kernel.-(length(differing))
    assert exact >= at_least_exact, "only #{exact} are exact; these differ: #{inspect(differing)}"
  end

  # As in ExUnit, a doctest is a paragraph of examples that share their variables.
  defp doctests(module) do
    {:docs_v1, _, _, _, moduledoc, _, docs} = Code.fetch_docs(module)

    for {{_kind, name, arity}, _, _, %{"en" => text}, _} <- [
          {{nil, nil, 0}, 0, 0, moduledoc, 0} | docs
        ],
        into: %{} do
      paragraphs = text |> String.split(~r/\n\s*\n/) |> Enum.filter(&(&1 =~ ~r/^\s*iex>/m))
      {{name, arity}, Enum.map(paragraphs, &examples/1)}
    end
  end

  defp examples(paragraph) do
    for example <- paragraph |> String.split(~r/^\s*iex>/m) |> tl() do
      [first | rest] = example |> String.split("\n") |> Enum.map(&String.trim/1)
      {more, expected} = Enum.split_while(rest, &String.starts_with?(&1, "...>"))
      code = Enum.join([first | Enum.map(more, &String.trim_leading(&1, "...>"))], "\n")
      {code, expected |> Enum.join("\n") |> String.trim()}
    end
  end

  defp exact?(examples, how) do
    {verdicts, _binding} = Enum.map_reduce(examples, [], &run(&1, &2, how))
    Enum.all?(verdicts)
  end

  defp run({code, "** (" <> _ = expected}, binding, _how) do
    error = catch_error(Code.eval_string(code, binding))
    assert squeeze(Exception.format_banner(:error, error)) == squeeze(expected)
    {true, binding}
  end

  defp run({code, expected}, binding, how) do
    {{value, next}, _warnings} = Code.with_diagnostics(fn -> Code.eval_string(code, binding) end)

    exact? =
      cond do
        expected == "" -> true
        expected =~ "#Nx.Tensor<" -> squeeze(inspect(value)) == squeeze(expected)
        true -> value === elem(Code.eval_string(expected), 0)
      end

    cond do
      exact? ->
        :ok

      how[:check] ->
        how[:check].(%{code: code, value: value, expected: expected, binding: binding})

      true ->
        assert_numbers_close(inspect(value), expected, how)
    end

    {exact?, next}
  end

  defp float, do: ~r/[-+]?\d+\.\d+(e-?\d+)?/

  @doc "Asserts that two texts differ only in their floats, and in those only within tolerance."
  def assert_numbers_close(got, expected, tolerances) do
    assert squeeze(String.replace(got, float(), "_")) ==
             squeeze(String.replace(expected, float(), "_"))

    for {a, b} <- Enum.zip(numbers(got), numbers(expected)) do
      slack = Keyword.get(tolerances, :atol, 0) + Keyword.get(tolerances, :rtol, 0) * abs(b)
      assert abs(a - b) <= slack, "expected #{expected}\ngot #{got}"
    end
  end

  defp numbers(text) do
    for [number] <- Regex.scan(float(), text, capture: :first), do: String.to_float(number)
  end

  defp squeeze(text), do: String.replace(text, ~r/\s/, "")
end
