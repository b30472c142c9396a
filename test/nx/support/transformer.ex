defmodule NxShard.Transformer do
  @moduledoc "A small language model with grouped heads, whose parameters are named as Axon would."

  import Nx.Defn

  alias NxShard.{Case, Models}

  @head 4

  def params(blocks, heads, groups, vocabulary \\ 50) do
    {width, narrow} = {heads * @head, groups * @head}
    matrix = &%{"kernel" => Nx.divide(Case.random({&1, &2}), :math.sqrt(&1))}

    for block <- 0..(blocks - 1),
        {name, rows, columns} <- [
          {"attention.query", width, width},
          {"attention.key", width, narrow},
          {"attention.value", width, narrow},
          {"attention.output", width, width},
          {"ffn.up", width, 80},
          {"ffn.down", 80, width}
        ],
        into: %{"embedding" => matrix.(vocabulary, width), "head" => matrix.(width, vocabulary)},
        do: {"blocks.#{block}.#{name}", matrix.(rows, columns)}
  end

  def tokens(shape), do: shape |> Case.random() |> Nx.abs() |> Nx.multiply(49) |> Nx.as_type(:s32)

  def logits(params, tokens) do
    0..(div(map_size(params), 6) - 1)
    |> Enum.reduce(Nx.take(params["embedding"]["kernel"], tokens), fn block, x ->
      kernel = &params["blocks.#{block}.#{&1}"]["kernel"]

      [q, k, v] =
        for name <- ~w(query key value), do: Nx.dot(Models.norm(x), kernel.("attention.#{name}"))

      x = Nx.add(x, Nx.dot(attend(q, k, v), kernel.("attention.output")))
      Nx.add(x, Models.mlp(Models.norm(x), kernel.("ffn.up"), kernel.("ffn.down")))
    end)
    |> Nx.dot(params["head"]["kernel"])
  end

  defp attend(%{shape: {batch, length, width}} = q, k, v) do
    heads = fn x ->
      groups = div(Nx.axis_size(x, 2), @head)

      x
      |> Nx.reshape({batch, length, groups, 1, @head})
      |> Nx.broadcast({batch, length, groups, div(width, groups * @head), @head})
      |> Nx.reshape({batch, length, :auto, @head})
      |> Nx.transpose(axes: [0, 2, 1, 3])
    end

    Nx.dot(heads.(q), [3], [0, 1], heads.(k), [3], [0, 1])
    |> Models.softmax()
    |> Nx.dot([3], [0, 1], heads.(v), [2], [0, 1])
    |> Nx.transpose(axes: [0, 2, 1, 3])
    |> Nx.reshape(q.shape)
  end

  @doc "A step of gradient descent with momentum."
  def step({params, moments}, tokens) do
    {loss, grads} = value_and_grad(params, &Nx.mean(Nx.pow(logits(&1, tokens), 2)))
    moments = zip(moments, grads, &Nx.add(Nx.multiply(&1, 0.9), &2))
    {{zip(params, moments, &Nx.subtract(&1, Nx.multiply(&2, 0.1))), moments}, loss}
  end

  defp zip(first, second, fun),
    do:
      Map.merge(first, second, fn _name, a, b -> %{"kernel" => fun.(a["kernel"], b["kernel"])} end)
end
