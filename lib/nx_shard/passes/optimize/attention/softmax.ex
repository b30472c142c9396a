defmodule NxShard.Passes.Optimize.Attention.Softmax do
  @moduledoc false
  # Recognises a softmax along the last dimension, and what was done to the scores before it.

  alias NxShard.IR.Expr
  alias NxShard.Passes.Optimize.Attention.{Formula, Term}

  @typedoc "A `:select` keeps the scores where the predicate's truth is as given."
  @type step ::
          {:multiply | :divide | :add | :subtract, Expr.t()}
          | {:select, predicate :: Expr.t(), boolean(), fill :: Expr.t()}

  @doc """
  Returns what the scores start as, and the steps from there to the softmax, or nil. `inner` has
  the ids of the nodes that depend on the scores.
  """
  @spec match(Expr.t(), MapSet.t(integer())) :: {Expr.t(), [step()]} | nil
  def match(weights, inner) do
    with {powers, total} <- quotient(open(weights)),
         true <- reduces?(total, :sum, powers),
         {:exp, [shifted]} <- open(powers) do
      shifted |> unshifted() |> steps(inner, [])
    else
      _other -> nil
    end
  end

  defp open(x), do: x |> Term.unrounded() |> Term.open()

  defp quotient({:divide, [powers, total]}), do: {powers, total}

  defp quotient({:multiply, [a, b]}) do
    Enum.find_value([{a, b}, {b, a}], fn {powers, reciprocal} ->
      with {:divide, [one, total]} <- open(reciprocal),
           1 <- Formula.value(Formula.new(one)),
           do: {powers, total},
           else: (_other -> nil)
    end)
  end

  defp quotient(_other), do: nil

  defp unshifted(x) do
    with {:subtract, [scores, shift]} <- open(x),
         true <- maximum?(shift, scores),
         do: scores,
         else: (_other -> x)
  end

  # JAX starts its maximum from -inf.
  defp maximum?(shift, scores) do
    case open(shift) do
      {:max, [a, b]} ->
        reduces?(if(Expr.uniform(a), do: b, else: Expr.uniform(b) && a), :max, scores)

      _other ->
        reduces?(shift, :max, scores)
    end
  end

  defp reduces?(nil, _kind, _x), do: false

  defp reduces?(reduced, kind, x) do
    count = elem(x.shape, Expr.rank(x) - 1)

    with {%Expr{op: :reduce, args: [operand], attrs: %{kind: ^kind, axes: [axis]}}, view} <-
           Term.source(Term.unrounded(reduced)),
         {rows, [{nil, _step}]} <- Enum.split(view.dims, -1),
         ^count <- elem(operand.shape, axis) do
      rows = for {dim, step} <- rows, do: {if(dim && dim >= axis, do: dim + 1, else: dim), step}
      view = %{starts: List.insert_at(view.starts, axis, 0), dims: rows ++ [{axis, 1}]}
      Term.key(Term.unrounded(Expr.view(operand, x.shape, view))) == Term.key(Term.unrounded(x))
    else
      _other -> false
    end
  end

  defp steps(x, inner, later) do
    case open(x) do
      nil ->
        {Term.unrounded(x), later}

      {function, args} ->
        with {scores, step} <- step(function, args, Enum.map(args, &Term.from?(&1, inner))),
             do: steps(scores, inner, [step | later])
    end
  end

  defp step(function, [x, y], [true, false])
       when function in [:multiply, :divide, :add, :subtract],
       do: {x, {function, y}}

  defp step(function, [y, x], [false, true]) when function in [:multiply, :add],
    do: {x, {function, y}}

  defp step(:select, [p, x, fill], [false, true, false]), do: {x, {:select, p, true, fill}}
  defp step(:select, [p, fill, x], [false, false, true]), do: {x, {:select, p, false, fill}}
  defp step(_function, _args, _inner), do: nil
end
