defmodule GPT2.Model do
  @moduledoc "GPT-2 with greedy decoding, in ordinary `defn`. Nothing here knows about sharding."

  import Nx.Defn

  @type affine :: %{weight: Nx.t(), bias: Nx.t()}

  @typedoc "`qkv` maps the width to `{3, heads, features}`, and `out` maps `{heads, features}` back."
  @type layer :: %{(:attention_norm | :qkv | :out | :mlp_norm | :up | :down) => affine()}

  @typedoc "`layers` is a tuple of `t:layer/0`."
  @type params :: %{embedding: Nx.t(), positions: Nx.t(), layers: tuple(), norm: affine()}

  @doc """
  Continues `prompt`, a vector of token ids, and calls the hook `:token` with each new one.

  Returns a vector of `:new_tokens` ids, and how many of them were written: decoding ends
  early after the id `:stop`. `:epsilon` is that of the layer norms.
  """
  @spec generate(params(), Nx.t(), keyword()) :: {Nx.t(), Nx.t()}
  defn generate(params, prompt, opts \\ []) do
    opts = keyword!(opts, [:new_tokens, stop: -1, epsilon: 1.0e-5])
    length = Nx.size(prompt)

    # The last token is never read back, so it needs no place.
    cache = empty_cache(params.layers, length + opts[:new_tokens] - 1)
    {token, cache} = next_token(params, prompt, cache, 0, opts)
    tokens = Nx.pad(token, 0, [{0, opts[:new_tokens] - 1, 0}])

    {tokens, count, _state} =
      while {tokens, count = 1, {token, cache, params}},
            count < opts[:new_tokens] and token[0] != opts[:stop] do
        {token, cache} = next_token(params, token, cache, length + count - 1, opts)
        {Nx.put_slice(tokens, [count], token), count + 1, {token, cache, params}}
      end

    {tokens, count}
  end

  deftransformp empty_cache(layers, length) do
    {3, heads, features} = Nx.shape(elem(layers, 0).qkv.bias)
    zeros = Nx.broadcast(0.0, {heads, length, features})
    Tuple.duplicate({zeros, zeros}, tuple_size(layers))
  end

  # Reads `tokens`, the first of which stands at position `start`.
  defnp next_token(params, tokens, cache, start, opts) do
    positions = Nx.slice_along_axis(params.positions, start, Nx.size(tokens))
    x = Nx.take(params.embedding, tokens) + positions
    {x, cache} = layers(x, params.layers, cache, start, opts)
    logits = x[-1..-1//1] |> norm(params.norm, opts) |> Nx.dot([1], params.embedding, [1])
    {logits |> Nx.argmax(axis: 1) |> announce(), cache}
  end

  # Before Nx 1.0, `io_call` was called `hook`.
  deftransformp announce(token) do
    name = if function_exported?(Nx, :io_call, 2), do: :io_call, else: :hook
    apply(Nx.Defn.Kernel, name, [token, :token])
  end

  deftransformp layers(x, layers, cache, start, opts) do
    {cache, x} =
      layers
      |> Tuple.to_list()
      |> Enum.zip(Tuple.to_list(cache))
      |> Enum.map_reduce(x, fn {layer, past}, x -> layer(x, layer, past, start, opts) end)

    {x, List.to_tuple(cache)}
  end

  defnp layer(x, layer, past, start, opts) do
    {attended, past} = x |> norm(layer.attention_norm, opts) |> attention(layer, past, start)
    x = x + attended

    {past,
     x + (x |> norm(layer.mlp_norm, opts) |> dense(layer.up) |> gelu() |> dense(layer.down))}
  end

  defnp attention(x, %{qkv: qkv, out: out}, {keys, values}, start) do
    # {query | key | value, head, position, feature}
    parts = Nx.transpose(Nx.dot(x, [1], qkv.weight, [0]) + qkv.bias, axes: [1, 2, 0, 3])
    keys = Nx.put_slice(keys, [0, start, 0], parts[1])
    values = Nx.put_slice(values, [0, start, 0], parts[2])

    scores = Nx.dot(parts[0], [2], [0], keys, [2], [0]) / Nx.sqrt(Nx.axis_size(keys, 2))
    visible = Nx.iota(scores.shape, axis: 2) <= Nx.iota(scores.shape, axis: 1) + start
    weights = softmax(Nx.select(visible, scores, Nx.Constants.neg_infinity()))
    mixed = weights |> Nx.dot([2], [0], values, [1], [0]) |> Nx.transpose(axes: [1, 0, 2])
    {Nx.dot(mixed, [1, 2], out.weight, [0, 1]) + out.bias, {keys, values}}
  end

  defnp dense(x, %{weight: weight, bias: bias}), do: Nx.dot(x, weight) + bias

  defnp norm(x, %{weight: weight, bias: bias}, opts) do
    centred = x - Nx.mean(x, axes: [-1], keep_axes: true)
    variance = Nx.mean(centred * centred, axes: [-1], keep_axes: true)
    centred * Nx.rsqrt(variance + opts[:epsilon]) * weight + bias
  end

  defnp softmax(x) do
    e = Nx.exp(x - Nx.reduce_max(x, axes: [-1], keep_axes: true))
    e / Nx.sum(e, axes: [-1], keep_axes: true)
  end

  defnp gelu(x), do: 0.5 * x * (1 + Nx.tanh(0.7978846 * (x + 0.044715 * x * x * x)))
end
