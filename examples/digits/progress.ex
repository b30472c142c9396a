defmodule Digits.Progress do
  @moduledoc "What training prints as it goes."

  @doc "Prints a line for some of the epochs. `score` gives the accuracy on the held-out digits."
  @spec report(pos_integer(), pos_integer(), [float()], (-> float())) :: :ok | nil
  def report(number, epochs, losses, score) do
    if number == 1 or rem(number, 5) == 0 do
      loss = :erlang.float_to_binary(Enum.sum(losses) / length(losses), decimals: 4)
      epoch = String.pad_leading("#{number}", 2)
      IO.puts("epoch #{epoch}/#{epochs}  loss #{loss}  held out #{percent(score.())}")
    end
  end

  @spec percent(float()) :: String.t()
  def percent(share), do: "#{Float.round(100 * share, 1)}%"
end
