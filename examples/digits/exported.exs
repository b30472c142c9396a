Code.require_file("data.ex", __DIR__)
Code.require_file("report.ex", __DIR__)

defmodule Digits.Exported do
  @moduledoc "Trains the classifier without Nx, from the programs that `export.py` wrote."

  alias Digits.{Data, Report}
  alias NxShard.MLIR

  @epochs 40

  @spec main() :: :ok
  def main do
    [step, accuracy] =
      for name <- ~w(step accuracy), do: MLIR.parse!(File.read!("#{__DIR__}/#{name}.mlir"))

    {param_types, [_images, {_type, {batch}}]} = Enum.split(step.inputs, -2)
    {train, test} = Data.split()

    blanks = List.duplicate({List.duplicate(0.0, 64), -1}, batch)
    batches = train |> Enum.chunk_every(batch, batch, blanks) |> Enum.map(&Data.arrays/1)
    held_out = Data.arrays(test)
    score = &Data.number(hd(MLIR.run(accuracy, &1 ++ held_out)))

    params = Enum.map(param_types, &initial(elem(&1, 1)))

    {micros, {epochs, _params}} =
      :timer.tc(fn ->
        Enum.map_reduce(1..@epochs, params, &epoch(&1, &2, batches, step, score))
      end)

    Report.print(epochs, micros, MLIR.explain(step), [:w1, :b1, :w2, :b2, :images, :labels])
  end

  defp epoch(number, params, batches, step, score) do
    {losses, params} =
      Enum.map_reduce(batches, params, fn batch, params ->
        [loss | params] = MLIR.run(step, params ++ batch)
        {Data.number(loss), params}
      end)

    {%{number: number, losses: losses, score: score.(params)}, params}
  end

  defp initial({size}), do: Data.floats(List.duplicate(0.0, size), {size})

  defp initial({rows, columns}),
    do: Data.floats(for(_ <- 1..(rows * columns), do: :rand.normal(0, 1 / rows)), {rows, columns})
end

Digits.Exported.main()
