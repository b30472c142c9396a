defmodule Bench.Costs do
  @moduledoc """
  The work in each workload, as written: a faster algorithm does not lower the count.

  Where there are products, only they count, at two flops a multiply-add. Elsewhere each operation
  counts one, `exp` and `tanh` too. Bytes are the inputs read once and the results written once.
  """

  alias Nx.Defn.Composite

  @type t :: %{flops: non_neg_integer(), bytes: pos_integer()}

  @flops_per_element %{
    "softmax" => 5,
    "layer_norm" => 7,
    "gelu" => 9,
    "adam" => 12,
    "column_sum" => 1,
    "transpose" => 0,
    "stencil" => 100 * 4,
    "sort" => 0,
    "scalar_loop" => 100_000 * 2,
    "tiny_call" => 1
  }

  @doc "Returns nil for a workload that has no count."
  @spec of(String.t(), [Nx.t()], Nx.Container.t()) :: t() | nil
  def of(name, args, result) do
    if flops = flops(name, Enum.map(args, &Nx.shape/1)) do
      %{flops: flops, bytes: bytes([result | args])}
    end
  end

  @doc "The prompt and each later token read all the weights once. Attention is left out."
  @spec decoding(GPT2.Model.params(), pos_integer(), pos_integer()) :: t()
  def decoding(%{layers: layers, embedding: embedding}, prompt, new_tokens) do
    weights = [layers] |> Composite.flatten_list() |> Enum.map(&Nx.size/1) |> Enum.sum()

    %{
      flops: 2 * weights * (prompt + new_tokens - 1) + 2 * Nx.size(embedding) * new_tokens,
      bytes: bytes([layers, embedding]) * new_tokens
    }
  end

  defp bytes(containers),
    do: containers |> Composite.flatten_list() |> Enum.map(&Nx.byte_size/1) |> Enum.sum()

  defp flops(name, [shape | _]) when is_map_key(@flops_per_element, name),
    do: @flops_per_element[name] * Nx.size(shape)

  defp flops("matmul" <> _, [{m, k}, {k, n}]), do: 2 * m * k * n
  defp flops("conv", [{images, _, h, w}, kernel]), do: 2 * images * h * w * Nx.size(kernel)
  defp flops("kmeans", [{points, _}, centres]), do: 2 * 2 * points * Nx.size(centres)
  defp flops("megatron", [{rows, _} | weights]), do: 2 * rows * elements(weights)

  defp flops("block", [{batch, positions, width} | weights]),
    do: 2 * batch * positions * (elements(weights) + 2 * positions * width)

  # Forward, and a gradient for the weights and for the input of each layer but the first.
  defp flops("train", [{rows, _}, _y, w1, _b1, w2, _b2, w3, _b3]),
    do: 2 * rows * (2 * Nx.size(w1) + 3 * elements([w2, w3]))

  defp flops(_name, _shapes), do: nil

  defp elements(shapes), do: shapes |> Enum.map(&Nx.size/1) |> Enum.sum()
end
