defmodule NxShard.MLIRText do
  @moduledoc false
  # Small programs, written by hand.

  alias NxShard.{JaxCase, MLIR}

  @doc "A module on a 2x4 mesh, whose `@main` returns `%r`. The body starts on line 3."
  @spec program(String.t(), String.t(), String.t()) :: String.t()
  def program(params \\ "", body, type) do
    """
    sdy.mesh @mesh = <["x"=2, "y"=4]>
    func.func @main(#{params}) -> #{type} {
    #{body}
    return %r : #{type}
    }
    """
  end

  @doc "The elements of `%r`, which must be the same with the shardings stripped."
  @spec evaluate(String.t(), String.t()) :: [number() | atom()]
  def evaluate(body, type) do
    program = MLIR.parse!(program(body, type))
    [result] = MLIR.run(program, [])
    [^result] = MLIR.run(program, [], shardings: :strip)
    JaxCase.numbers(result)
  end
end
