defmodule NxShard.Models do
  @moduledoc "Programs like those that users write."

  import Nx.Defn

  defn softmax(x) do
    e = Nx.exp(x - stop_grad(Nx.reduce_max(x, axes: [-1], keep_axes: true)))
    e / Nx.sum(e, axes: [-1], keep_axes: true)
  end

  defn norm(x) do
    centred = x - Nx.mean(x, axes: [-1], keep_axes: true)
    centred * Nx.rsqrt(Nx.mean(centred ** 2, axes: [-1], keep_axes: true) + 1.0e-5)
  end

  defn gelu(x), do: 0.5 * x * (1 + Nx.tanh(0.7978846 * (x + 0.044715 * x ** 3)))

  defn mlp(x, up, down), do: x |> Nx.dot(up) |> gelu() |> Nx.dot(down)

  defn mlp_step(x, up, down) do
    {up_grad, down_grad} = grad({up, down}, fn {up, down} -> Nx.mean(mlp(x, up, down) ** 2) end)
    {up - 0.1 * up_grad, down - 0.1 * down_grad}
  end

  defn attention(q, k, v) do
    [q, k, v] = heads([q, k, v])
    length = Nx.axis_size(q, 2)
    causal = Nx.iota({length, length}, axis: 0) >= Nx.iota({length, length}, axis: 1)
    scores = Nx.dot(q, [3], [0, 1], k, [3], [0, 1]) / 2 + Nx.select(causal, 0, -3.4e38)

    softmax(scores)
    |> Nx.dot([3], [0, 1], v, [2], [0, 1])
    |> Nx.transpose(axes: [0, 2, 1, 3])
    |> Nx.reshape({Nx.axis_size(q, 0), length, :auto})
  end

  deftransformp heads(tensors) do
    for %{shape: {batch, length, _}} = tensor <- tensors do
      tensor |> Nx.reshape({batch, length, 4, :auto}) |> Nx.transpose(axes: [0, 2, 1, 3])
    end
  end

  defn block(x, p) do
    h = norm(x)
    x = x + Nx.dot(attention(Nx.dot(h, p.q), Nx.dot(h, p.k), Nx.dot(h, p.v)), p.out)
    x + mlp(norm(x), p.up, p.down)
  end

  defn language_loss(tokens, p) do
    logits = p.embedding |> Nx.take(tokens) |> block(p) |> Nx.dot([2], p.embedding, [1])
    next = Nx.new_axis(tokens[[.., 1..-1//1]], 2)
    -Nx.mean(Nx.take_along_axis(Nx.log(softmax(logits[[.., 0..-2//1]])), next, axis: 2))
  end

  defn language_grad(tokens, p), do: value_and_grad(p, &language_loss(tokens, &1))

  def block_params(width) do
    shapes = [q: {width, width}, k: {width, width}, v: {width, width}, out: {width, width}]
    shapes = shapes ++ [up: {width, 2 * width}, down: {2 * width, width}]
    Map.new(shapes, fn {name, shape} -> {name, Nx.divide(NxShard.Case.random(shape), 2)} end)
  end

  # These run on other nodes, which have compiled modules only.

  def counting_shard(test) do
    fn %{device_id: id, offsets: [first], shape: shape} ->
      send(test, {:made, {node(), id}})
      Nx.add(Nx.iota(shape), first)
    end
  end

  def keep_sharded(mesh, spec),
    do: :persistent_term.put(__MODULE__, NxShard.shard(Nx.iota({4}), mesh, spec))
end
