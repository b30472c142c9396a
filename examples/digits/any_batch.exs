Code.require_file("data.ex", __DIR__)

defmodule Digits.AnyBatch do
  @moduledoc "Trains with one exported step at two batch sizes, and compares its losses with JAX's."

  alias Digits.Data
  alias NxShard.MLIR

  @spec main() :: :ok
  def main do
    step = MLIR.parse!(File.read!("#{__DIR__}/step.export"))
    {params, [{_type, images}, _labels]} = Enum.split(step.inputs, -2)
    IO.puts("The step takes images of shape #{inspect(images)}")
    params = Enum.map(params, &initial(elem(&1, 1)))

    for line <- File.stream!("#{__DIR__}/losses.csv") do
      [rows | losses] = line |> String.trim() |> String.split(",")
      compare(step, params, String.to_integer(rows), losses)
    end

    :ok
  end

  defp compare(step, params, rows, jax_losses) do
    batches = Data.read() |> Enum.chunk_every(rows) |> Enum.take(length(jax_losses))
    batches = Enum.map(batches, &Data.arrays/1)
    plan = MLIR.explain(step, shapes: Enum.map(params ++ hd(batches), & &1.shape))

    collectives =
      for c <- plan.collectives, uniq: true, do: "#{c.kind} over #{Enum.join(c.axes, " and ")}"

    IO.puts("\nBatches of #{rows}, with #{Enum.join(collectives, ", ")}\n  step  NxShard    JAX")

    for {{batch, jax_loss}, number} <- Enum.with_index(Enum.zip(batches, jax_losses), 1),
        reduce: params do
      params ->
        [loss | params] = MLIR.run(step, params ++ batch)

        IO.puts(
          "     #{number}  #{:erlang.float_to_binary(Data.number(loss), decimals: 7)}  #{jax_loss}"
        )

        params
    end
  end

  # `export.py` starts from the same numbers.
  defp initial(shape),
    do: Data.floats(for(i <- 0..(Tuple.product(shape) - 1), do: :math.sin(i * i) / 8), shape)
end

Digits.AnyBatch.main()
