defmodule NxShard.MLIR.Import.Ops.Contractions do
  @moduledoc false
  # Matmuls and convolutions. Requests for less precision are ignored.

  alias NxShard.IR.Build.{Elementwise, Reductions, Windows}
  alias NxShard.IR.Expr
  alias NxShard.MLIR.{Op, Types}

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    %{
      "stablehlo.dot" => "_[* _], _[* _] -> _[*]",
      "stablehlo.dot_general" => "_[*], _[*] -> _[*]",
      "stablehlo.convolution" => "_[* _ _], _[* _ _] -> _[* _ _]"
    }
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: Expr.t()
  def lower(name, %{outputs: [{element, shape}]} = op, [a, b], []) do
    cond do
      a.op == :empty or b.op == :empty ->
        Expr.full(0, Types.storage(element), shape)

      element == :bool ->
        Elementwise.truth(contract(name, op, a, b, {:u, 32}))

      true ->
        contract(name, op, a, b, working_type(a.type, element)) |> Expr.convert(element)
    end
  end

  defp working_type({:f, 64} = operand, {family, _bits}) when family != :c, do: operand
  defp working_type(_operand, result), do: result

  defp contract("dot", op, a, b, type),
    do: dot(op, {a, [Expr.rank(a) - 1], []}, {b, [0], []}, type)

  defp contract("dot_general", op, a, b, type) do
    numbers = Op.fields!(op, "dot_dimension_numbers")

    [left, right] =
      for {side, x} <- [lhs: a, rhs: b] do
        {x, Op.integers!(numbers, "#{side}_contracting_dimensions", []),
         Op.integers!(numbers, "#{side}_batching_dimensions", [])}
      end

    dot(op, left, right, type)
  end

  defp contract("convolution", op, x, kernel, type) do
    count = Expr.rank(x) - 2
    Op.check!(op, Expr.rank(kernel) == Expr.rank(x), "its operands must have one rank")
    [input, filter, output] = dimension_numbers(op, count)

    [features, batches] =
      for kind <- ~w(feature batch), do: Op.integer!(op, "#{kind}_group_count", 1)

    [batch, feature, outputs, inputs] =
      sizes(x, Enum.take(input, 2)) ++ sizes(kernel, Enum.take(filter, 2))

    Op.fit!(op, min(features, batches) == 1 and feature == inputs * features)
    Op.fit!(op, rem(batch, batches) == 0 and rem(outputs, features * batches) == 0)

    reversed =
      for {1, dim} <-
            Enum.zip(Op.sized!(op, "window_reversal", count, 0, 0), Enum.drop(filter, 2)),
          do: dim

    conv = %{
      input: input,
      kernel: filter,
      output: output,
      slides: slides(op, count, "rhs_dilation"),
      input_dilation: Op.sized!(op, "lhs_dilation", count, 1, 1),
      feature_groups: features,
      batch_groups: batches
    }

    taps =
      Enum.zip_with(conv.slides, sizes(kernel, Enum.drop(filter, 2)), &Map.put(&1, :size, &2))

    check_windows!(op, taps, sizes(x, Enum.drop(input, 2)), conv.input_dilation)
    Windows.convolve(x, Expr.reverse(kernel, reversed), conv, type)
  end

  @doc "How an op's window moves along each of `count` dimensions, but for its size."
  @spec slides(Op.t(), non_neg_integer(), String.t()) :: [map()]
  def slides(op, count, dilations) do
    columns = [
      Op.sized!(op, "window_strides", count, 1, 1),
      Op.sized!(op, dilations, count, 1, 1),
      Enum.chunk_every(Op.amounts!(op, "padding", 2 * count), 2)
    ]

    Enum.zip_with(columns, fn [stride, dilation, [low, high]] ->
      %{stride: stride, dilation: dilation, padding: {low, high}}
    end)
  end

  @doc "Checks that each dimension has room for one window, once it is dilated and padded."
  @spec check_windows!(Op.t(), [Windows.slide()], [non_neg_integer()], [pos_integer()]) :: :ok
  def check_windows!(op, slides, lengths, dilations) do
    fits =
      for {%{padding: {low, high}} = slide, length, dilation} <-
            Enum.zip([slides, lengths, dilations]),
          do: (slide.size - 1) * slide.dilation <= low + (length - 1) * dilation + high

    Op.check!(op, Enum.all?(fits), "a window does not fit the operand")
  end

  @doc "Where a convolution's input, kernel and output each have their dimensions."
  @spec dimension_numbers(Op.t(), non_neg_integer()) :: [[non_neg_integer()]]
  def dimension_numbers(op, count) do
    lists = Op.fetch!(op, "dimension_numbers", nil, "three lists", &match?([_, _, _], &1))

    Enum.zip_with(lists, [~w(b f), ~w(o i), ~w(b f)], fn list, letters ->
      labels = letters ++ Enum.to_list(0..(count - 1)//1)

      Op.check!(
        op,
        is_list(list) and Enum.sort(list) == Enum.sort(labels),
        "its dimension numbers are wrong"
      )

      Enum.map(labels, fn label -> Enum.find_index(list, &(&1 == label)) end)
    end)
  end

  defp dot(op, left, right, type) do
    [a, b] =
      for {x, contracted, batch} <- [left, right] do
        Op.check!(
          op,
          Op.distinct?(contracted ++ batch, Expr.rank(x)),
          "its dimension numbers are wrong"
        )

        {sizes(x, contracted), sizes(x, batch)}
      end

    Op.fit!(op, a == b)
    Reductions.dot(left, right, type)
  end

  defp sizes(x, dims), do: Enum.map(dims, &elem(x.shape, &1))
end
