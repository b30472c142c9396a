defmodule Digits.Data do
  @moduledoc "The handwritten digits, shuffled the same way every time."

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

  defp read do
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
end
