defmodule GPT2.Checkpoint do
  @moduledoc "Reads the configuration and the weights of a model in Hugging Face's layout."

  alias GPT2.Files

  @type config :: %{
          layers: pos_integer(),
          heads: pos_integer(),
          width: pos_integer(),
          hidden: pos_integer(),
          positions: pos_integer(),
          vocabulary: pos_integer(),
          epsilon: float(),
          end_token: non_neg_integer()
        }

  # Variants that the model does not implement, and would otherwise get silently wrong.
  @fixed %{
    "model_type" => "gpt2",
    "activation_function" => "gelu_new",
    "scale_attn_weights" => true,
    "scale_attn_by_inverse_layer_idx" => false,
    "tie_word_embeddings" => true
  }

  @spec config!(Path.t()) :: config()
  def config!(folder) do
    path = Path.join(folder, "config.json")
    json = Map.reject(Files.json!(path), &match?({_key, :null}, &1))

    for {key, value} <- @fixed, Map.get(json, key, value) != value do
      raise GPT2.Error, "expected #{key} in #{path} to be #{value}, got: #{inspect(json[key])}"
    end

    [layers, heads, width, positions, vocabulary] =
      for key <- ~w(n_layer n_head n_embd n_positions vocab_size), do: size!(json, key, path)

    rem(width, heads) == 0 || raise GPT2.Error, "n_head does not divide n_embd in #{path}"

    %{
      layers: layers,
      heads: heads,
      width: width,
      hidden: size!(Map.put_new(json, "n_inner", 4 * width), "n_inner", path),
      positions: positions,
      vocabulary: vocabulary,
      epsilon: Map.get(json, "layer_norm_epsilon", 1.0e-5),
      end_token: Map.get(json, "eos_token_id", vocabulary - 1)
    }
  end

  defp size!(json, key, path) do
    case json[key] do
      size when is_integer(size) and size > 0 -> size
      other -> raise GPT2.Error, "expected a size for #{key} in #{path}, got: #{inspect(other)}"
    end
  end

  @doc "Keeps the file's order of elements, so nothing is copied."
  @spec params!(Path.t(), config()) :: GPT2.Model.params()
  def params!(folder, %{width: width} = config) do
    path = Path.join(folder, "model.safetensors")
    tensors = NxShard.Checkpoint.load(path)
    prefix = if is_map_key(tensors, "transformer.wte.weight"), do: "transformer."
    read = &fetch!(tensors, "#{prefix}#{&1}", &2, path)

    %{
      embedding: read.("wte.weight", {config.vocabulary, width}),
      positions: read.("wpe.weight", {config.positions, width}),
      layers: List.to_tuple(for n <- 0..(config.layers - 1), do: layer(read, "h.#{n}", config)),
      norm: affine(read, "ln_f", {width})
    }
  rescue
    error in NxShard.CheckpointError ->
      reraise GPT2.Error, Exception.message(error), __STACKTRACE__
  end

  defp fetch!(tensors, name, shape, path) do
    case tensors[name] do
      %{type: {:f, 32}, shape: ^shape} = tensor ->
        tensor

      nil ->
        raise GPT2.Error, "#{path} has no tensor #{name}"

      other ->
        raise GPT2.Error,
              "expected #{name} in #{path} to be f32 of shape #{inspect(shape)}, " <>
                "got #{Nx.Type.to_string(other.type)} of shape #{inspect(other.shape)}"
    end
  end

  # Heads get a dimension of their own, so that a spec can name it.
  defp layer(read, name, %{width: width, heads: heads, hidden: hidden}) do
    qkv = affine(read, "#{name}.attn.c_attn", {width, 3 * width})
    out = affine(read, "#{name}.attn.c_proj", {width, width})

    %{
      attention_norm: affine(read, "#{name}.ln_1", {width}),
      qkv: %{
        weight: Nx.reshape(qkv.weight, {width, 3, heads, :auto}),
        bias: Nx.reshape(qkv.bias, {3, heads, :auto})
      },
      out: %{out | weight: Nx.reshape(out.weight, {heads, :auto, width})},
      mlp_norm: affine(read, "#{name}.ln_2", {width}),
      up: affine(read, "#{name}.mlp.c_fc", {width, hidden}),
      down: affine(read, "#{name}.mlp.c_proj", {hidden, width})
    }
  end

  defp affine(read, name, shape) do
    outputs = elem(shape, tuple_size(shape) - 1)
    %{weight: read.("#{name}.weight", shape), bias: read.("#{name}.bias", {outputs})}
  end
end
