defmodule NxShard.MLIR.Text.Scanner do
  @moduledoc false
  # The tokens of MLIR. Each function takes text that starts at a token, and returns the rest from
  # the next token on, so that the parsers can match on it directly.

  alias NxShard.MLIR.Source

  @typedoc "A float stays text until its type is known, and so may a hexadecimal bit pattern."
  @type literal :: integer() | {:float, String.t()} | {:hex, non_neg_integer()}
  @type parser(value) :: (binary() -> {value, binary()})

  @max_depth 200
  # Reading an integer takes quadratic time in its length.
  @max_digits 1100

  defguard is_digit(c) when c in ?0..?9
  defguard is_letter(c) when c in ?a..?z or c in ?A..?Z or c == ?_

  @doc "Skips spacing and comments."
  @spec skip(binary()) :: binary()
  def skip(<<c, rest::binary>>) when c in ~c" \t\r\n\f\v", do: skip(rest)
  def skip("//" <> rest), do: skip_line(rest)
  def skip(text), do: text

  defp skip_line(<<c, rest::binary>>) when c not in ~c"\r\n", do: skip_line(rest)
  defp skip_line(text), do: skip(text)

  @spec expect(binary(), String.t()) :: binary()
  def expect(text, token), do: accept(text, token) || expected!(text, "`#{token}`")

  @doc "The rest after `token`, or nil if it is not next."
  @spec accept(binary(), String.t()) :: binary() | nil
  def accept(text, token) do
    size = byte_size(token)

    case text do
      <<^token::binary-size(^size), rest::binary>> ->
        if not is_letter(:binary.last(token)) or span(rest, :word, 0) == 0, do: skip(rest)

      _other ->
        nil
    end
  end

  @spec expected!(binary(), String.t()) :: no_return()
  def expected!("", what) do
    Source.fail!("", "expected #{what}, but the text ends. Check that it was saved whole")
  end

  def expected!(text, what) do
    [found | _] = :binary.split(binary_slice(text, 0, 24), [" ", "\t", "\r", "\n"])

    Source.fail!(
      text,
      "expected #{what}, got `#{Source.excerpt(found)}`. " <>
        "Correct the text, or save it again from jax.jit(f).lower(...).as_text()"
    )
  end

  @doc "One level further in."
  @spec deeper(non_neg_integer(), Source.position() | binary()) :: pos_integer()
  def deeper(depth, _where) when depth < @max_depth, do: depth + 1

  def deeper(_depth, where) do
    Source.fail!(where, "this is nested more than #{@max_depth} deep, the limit. Flatten it")
  end

  @spec word(binary()) :: {String.t(), binary()}
  def word(<<c, _::binary>> = text) when is_letter(c), do: take(text, span(text, :word, 0))
  def word(text), do: expected!(text, "a name")

  @doc "A word or a string."
  @spec key(binary()) :: {String.t(), binary()}
  def key("\"" <> _ = text), do: string(text)
  def key(text), do: word(text)

  @doc "What follows a sigil such as `%` or `@`."
  @spec name(binary(), String.t()) :: {String.t(), binary()}
  def name("@\"" <> _ = text, "@"), do: string(binary_slice(text, 1..-1//1))

  def name(text, <<sigil>>) do
    with <<^sigil, rest::binary>> <- text, size when size > 0 <- span(rest, :name, 0) do
      take(rest, size)
    else
      _ -> expected!(text, "a name that starts with #{<<sigil>>}")
    end
  end

  @spec string(binary()) :: {binary(), binary()}
  def string("\"" <> rest = text), do: string(rest, text, [])
  def string(text), do: expected!(text, "a string")

  defp string(text, start, pieces) do
    size = plain(text, 0)

    case text do
      <<piece::binary-size(^size), ?", rest::binary>> when pieces == [] ->
        {piece, skip(rest)}

      <<piece::binary-size(^size), ?", rest::binary>> ->
        {IO.iodata_to_binary([pieces, piece]), skip(rest)}

      <<piece::binary-size(^size), ?\\, c, d, rest::binary>> ->
        case Base.decode16(<<c, d>>, case: :mixed) do
          {:ok, byte} -> string(rest, start, [pieces, piece, byte])
          :error -> string(binary_slice(text, (size + 2)..-1//1), start, [pieces, piece, c])
        end

      _unfinished ->
        Source.fail!(start, "this string does not end on its line. Close it with a quote")
    end
  end

  @spec integer(binary()) :: {integer(), binary()}
  def integer("-" <> rest), do: with({n, rest} <- digits(rest), do: {-n, rest})
  def integer(text), do: digits(text)

  defp digits(text) do
    {digits, rest} = take(text, digit_count(text, :digit))
    {String.to_integer(digits), rest}
  end

  @spec number(binary()) :: {literal(), binary()}
  def number("0x" <> text) do
    {digits, rest} = take(text, digit_count(text, :hex))
    {{:hex, String.to_integer(digits, 16)}, rest}
  end

  def number(text) do
    whole = signed_digits(text, 0)
    point = if match?(<<_::binary-size(^whole), ?., _::binary>>, text), do: whole + 1, else: whole
    fraction = point + span(binary_slice(text, point..-1//1), :digit, 0)

    size =
      case text do
        <<_::binary-size(^fraction), e, _::binary>> when e in ~c"eE" ->
          signed_digits(text, fraction + 1)

        _no_exponent ->
          fraction
      end

    {literal, rest} = take(text, size)
    {if(size == whole, do: String.to_integer(literal), else: {:float, literal}), rest}
  end

  defp signed_digits(text, from) do
    case binary_slice(text, from..-1//1) do
      <<sign, rest::binary>> when sign in ~c"+-" -> from + 1 + digit_count(rest, :digit)
      rest -> from + digit_count(rest, :digit)
    end
  end

  defp digit_count(text, class) do
    case span(text, class, 0) do
      0 -> expected!(text, "a number")
      count when count <= @max_digits -> count
      _ -> Source.fail!(text, "a number has at most #{@max_digits} digits. Shorten this one")
    end
  end

  @doc "Items with commas between them, inside brackets."
  @spec list(binary(), String.t(), String.t(), parser(item)) :: {[item], binary()}
        when item: term()
  def list(text, open, close, item) do
    text = expect(text, open)

    if rest = accept(text, close) do
      {[], rest}
    else
      {items, rest} = separated(text, item)
      {items, accept(rest, close) || expected!(rest, "`,` or `#{close}`")}
    end
  end

  @doc "One item or more, with commas between them."
  @spec separated(binary(), parser(item), [item]) :: {[item], binary()} when item: term()
  def separated(text, item, items \\ []) do
    case item.(text) do
      {value, "," <> rest} -> separated(skip(rest), item, [value | items])
      {value, rest} -> {Enum.reverse([value | items]), rest}
    end
  end

  @doc "Skips an opening bracket, and all up to the one that closes it."
  @spec skip_brackets(binary()) :: binary()
  def skip_brackets(<<open, rest::binary>>), do: balance(skip(rest), [closing(open)], 1)

  defp balance(text, [], _depth), do: text
  defp balance("->" <> rest, open, depth), do: balance(skip(rest), open, depth)
  defp balance("\"" <> _ = text, open, depth), do: balance(elem(string(text), 1), open, depth)
  defp balance(<<c, rest::binary>>, [c | open], depth), do: balance(skip(rest), open, depth - 1)

  defp balance(<<c, rest::binary>> = text, open, depth) when c in ~c"([{<",
    do: balance(skip(rest), [closing(c) | open], deeper(depth, text))

  defp balance(<<c, rest::binary>>, open, depth) when c not in ~c")]}",
    do: balance(skip(rest), open, depth)

  defp balance(text, [c | _open], _depth), do: expected!(text, "`#{<<c>>}`")

  defp closing(open), do: Map.fetch!(%{?( => ?), ?[ => ?], ?{ => ?}, ?< => ?>}, open)

  @doc "Skips a debug location, if one is next."
  @spec skip_location(binary()) :: binary()
  def skip_location(text) do
    case accept(text, "loc") do
      "(" <> _ = rest -> skip_brackets(rest)
      _other -> text
    end
  end

  defp plain(<<c, rest::binary>>, size) when c not in ~c"\"\\\r\n", do: plain(rest, size + 1)
  defp plain(_text, size), do: size

  defp take(text, size) do
    <<token::binary-size(^size), rest::binary>> = text
    {token, skip(rest)}
  end

  defp span(_text, class, size) when class in [:digit, :hex] and size > 4 * @max_digits, do: size

  defp span(<<c, rest::binary>>, class, size)
       when is_digit(c) or
              (class == :hex and (c in ?a..?f or c in ?A..?F)) or
              (class in [:word, :name] and (is_letter(c) or c in ~c".$")) or
              (class == :name and c == ?-),
       do: span(rest, class, size + 1)

  defp span(_text, _class, size), do: size
end
