defmodule Bench.Format do
  @moduledoc "How the report writes numbers. A missing one is a dash."

  @doc "The median, and half the range."
  @spec timing([float()] | nil) :: String.t()
  def timing(nil), do: "-"

  def timing(times) do
    median = Bench.Runner.median(times)
    {low, high} = Enum.min_max(times)
    "#{number(median)} ±#{round(50 * (high - low) / median)}%"
  end

  @spec ratio(float() | nil) :: String.t()
  def ratio(nil), do: "-"
  def ratio(value), do: :erlang.float_to_binary(value, decimals: 2) <> "x"

  @doc "Three significant digits, or every digit before the point."
  @spec number(float() | nil) :: String.t()
  def number(nil), do: "-"
  def number(value) when value == 0, do: "0"

  def number(value),
    do: :erlang.float_to_binary(value, decimals: max(2 - floor(:math.log10(value)), 0))

  @doc "A count with a decimal prefix, such as `17.2 G`."
  @spec scaled(number(), String.t()) :: String.t()
  def scaled(count, unit) do
    scales = [{1.0e12, "T"}, {1.0e9, "G"}, {1.0e6, "M"}, {1.0e3, "k"}]
    {scale, prefix} = Enum.find(scales, {1, ""}, &(count >= elem(&1, 0)))
    "#{number(count / scale)} #{prefix}#{unit}"
  end
end
