defmodule NxShard.JaxCase do
  @moduledoc false
  # A folder with a program, its inputs, and what XLA made of them. The corpus's README has the format.

  import ExUnit.Assertions

  alias NxShard.{Array, MLIR, Npy}

  @spec folders(String.t()) :: [Path.t()]
  def folders(set), do: Path.wildcard("test/fixtures/#{set}/cases/*")

  @spec text(Path.t()) :: binary()
  def text(folder), do: File.read!(Path.join(folder, "program.mlir"))

  @spec arrays(Path.t(), String.t()) :: [Array.t()]
  def arrays(folder, prefix) do
    Stream.iterate(0, &(&1 + 1))
    |> Stream.map(&Path.join(folder, "#{prefix}#{&1}.npy"))
    |> Enum.take_while(&File.exists?/1)
    |> Enum.map(&Npy.read!/1)
  end

  @doc "A field of `case.json`. Each is on one line, and nearly an Elixir term."
  @spec field(Path.t(), String.t()) :: term()
  def field(folder, key) do
    [_line, json] = Regex.run(~r/"#{key}": (.*?),?$/m, File.read!(Path.join(folder, "case.json")))

    case Float.parse(json) do
      {number, ""} -> number
      :error -> json |> String.replace("null", "nil") |> Code.string_to_quoted!()
    end
  end

  @spec assert_runs(Path.t(), MLIR.Program.t(), keyword()) :: :ok
  def assert_runs(folder, program, opts \\ []),
    do: assert_results(folder, MLIR.run(program, arrays(folder, "in"), opts))

  @spec assert_results(Path.t(), [Array.t()]) :: :ok
  def assert_results(folder, results),
    do: assert_close(results, arrays(folder, "out"), field(folder, "rtol"), field(folder, "atol"))

  @spec assert_close([Array.t()], [Array.t()], number(), number()) :: :ok
  def assert_close(results, expected, rtol, atol) do
    assert Enum.map(results, &{&1.type, &1.shape}) == Enum.map(expected, &{&1.type, &1.shape})

    misses =
      for {{got, want}, output} <- Enum.with_index(Enum.zip(results, expected)),
          pairs = Enum.with_index(Enum.zip(numbers(got), numbers(want))),
          miss = Enum.find(pairs, fn {{a, b}, _index} -> not close?(a, b, rtol, atol) end),
          {{a, b}, index} = miss,
          do: "element #{index} of output #{output} is #{a}, not #{b}"

    assert misses == []
    :ok
  end

  defp close?(a, b, rtol, atol) when is_float(a) and is_float(b),
    do: abs(a - b) <= atol + rtol * abs(b)

  defp close?(a, b, _rtol, _atol), do: a == b

  @doc "The elements, or their parts. A float that is no number is `:nan`, `:infinity` or `:neg_infinity`."
  @spec numbers(Array.t()) :: [number() | atom()]
  def numbers(%{type: :bool, data: data}), do: :binary.bin_to_list(data)
  def numbers(%{type: {:c, bits}} = array), do: numbers(%{array | type: {:f, div(bits, 2)}})

  def numbers(%{type: {:bf, 16}, data: data}),
    do: for(<<word::native-16 <- data>>, do: float(<<word::16, 0::16>>))

  def numbers(%{type: {:f, bits}, data: data}),
    do: for(<<word::native-size(^bits) <- data>>, do: float(<<word::size(bits)>>))

  def numbers(%{type: {_family, bits} = type, data: data}),
    do:
      for(<<bytes::binary-size(div(^bits + 7, 8)) <- data>>,
        do: elem(NxShard.IR.Type.decode(bytes, type), 1)
      )

  defp float(word) do
    bits = bit_size(word)
    exponent = %{16 => 5, 32 => 8, 64 => 11}[bits]

    case word do
      <<number::float-size(^bits)>> -> number
      <<0::1, _::size(^exponent), 0::size(^bits - ^exponent - 1)>> -> :infinity
      <<1::1, _::size(^exponent), 0::size(^bits - ^exponent - 1)>> -> :neg_infinity
      _other -> :nan
    end
  end
end
