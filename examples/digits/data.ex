defmodule Digits.Data do
  @moduledoc "The handwritten digits, shuffled the same way every time."

  alias NxShard.Array

  @type digit :: {pixels :: [float()], label :: 0..9}

  # Only `tensors/1` needs Nx.
  @compile {:no_warn_undefined, Nx}

  @held_out 360

  @doc "Returns the digits to train on, and those held out."
  @spec split() :: {[digit()], [digit()]}
  def split do
    :rand.seed(:exsss, 1)
    {test, train} = read() |> Enum.shuffle() |> Enum.split(@held_out)
    {train, test}
  end

  @doc "Returns all the digits, in the order of the file."
  @spec read() :: [digit()]
  def read do
    for line <- File.stream!(Path.join(__DIR__, "digits.csv")) do
      numbers = line |> String.trim() |> String.split(",") |> Enum.map(&String.to_integer/1)
      {pixels, [label]} = Enum.split(numbers, 64)
      {Enum.map(pixels, &(&1 / 16)), label}
    end
  end

  @doc "Returns images of 64 pixels from 0 to 1, and labels."
  @spec tensors([digit()]) :: {Nx.t(), Nx.t()}
  def tensors(digits) do
    {images, labels} = Enum.unzip(digits)
    {Nx.tensor(images), Nx.tensor(labels)}
  end

  @doc "Returns the same as plain arrays."
  @spec arrays([digit()]) :: [Array.t()]
  def arrays(digits) do
    {images, labels} = Enum.unzip(digits)
    data = for label <- labels, into: <<>>, do: <<label::native-32>>

    [
      floats(Enum.concat(images), {length(images), 64}),
      %Array{type: {:s, 32}, shape: {length(labels)}, data: data}
    ]
  end

  @spec floats([float()], tuple()) :: Array.t()
  def floats(numbers, shape) do
    data = for x <- numbers, into: <<>>, do: <<x::float-native-32>>
    %Array{type: {:f, 32}, shape: shape, data: data}
  end

  @spec number(Array.t()) :: float()
  def number(%Array{data: <<x::float-native-32>>}), do: x
end
