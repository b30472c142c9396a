defmodule NxShard.IR.Build.Loops do
  @moduledoc false

  alias NxShard.IR.{Expr, Type}

  @doc "Steps `state` `count` times. `step` also gets the number of the round, as a wide `type`."
  @spec repeat(integer() | Expr.t(), Type.t(), [Expr.t()], (Expr.t(), [Expr.t()] -> [Expr.t()])) ::
          [
            Expr.t()
          ]
  def repeat(count, type, state, step) do
    test =
      &Expr.map(:less, [hd(&1), if(is_integer(count), do: Expr.scalar(count, type), else: count)])

    next = fn [i | state] -> [Expr.map(:add, [i, Expr.scalar(1, type)]) | step.(i, state)] end
    tl(Expr.while([Expr.scalar(0, type) | state], test, next))
  end
end
