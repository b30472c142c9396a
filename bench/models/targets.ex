defmodule Bench.Models.Targets do
  @moduledoc "A line for each target of the pretrained models that the run measured, with its verdict."

  import Bench.Format
  import Bench.Summary, only: [at_least: 3, at_most: 3, line: 4, mean: 5, worst: 3]
  import Bench.Runner, only: [median: 1, speedup: 1]

  @type kind ::
          :f32
          | :quantized
          | {:token | :prompt, 16 | 8 | 4}
          | :cache
          | :perplexity
          | :held
          | :compile
          | :attention

  @f32_rows 8
  @token %{16 => 1.1, 8 => 1.25, 4 => 1.25}

  @spec lines([Bench.Models.finding()]) :: [String.t()]
  def lines(findings) do
    right = Enum.filter(findings, &(elem(&1, 2).status == :ok))
    f32 = for {:f32, label, result} <- right, do: {label, result}

    mean("f32 models, against the faster peer", f32, @f32_rows, &speedup/1, 1.3) ++
      worst("The worst of them", f32, 1) ++ Enum.flat_map(right, &judge/1)
  end

  defp judge({:f32, _label, _result}), do: []

  defp judge({{:token, bits}, _label, result}),
    do: [at_least("A token in #{bits} bits, against llama.cpp", speedup(result), @token[bits])]

  defp judge({{:prompt, bits}, _label, result}),
    do: [at_least("The prompt in #{bits} bits, against llama.cpp", speedup(result), 1.3)]

  defp judge({:quantized, label, %{errors: %{ours: ours, onnx: theirs}} = result}) do
    [
      at_least("#{label}, against ONNX Runtime's quantised model", speedup(result), 1),
      line(
        "Its error against f32",
        percent(ours),
        "under theirs, #{percent(theirs)}",
        ours < theirs
      )
    ]
  end

  defp judge({:cache, _label, %{ms: %{small: small, large: large}, slots: {few, many}}}) do
    title = "A token with #{many} slots over one with #{few} (#{timing(large)}, #{timing(small)})"
    [at_most(title, median(large) / median(small), 1.1)]
  end

  defp judge({:perplexity, _label, %{ours: ours, q4_0: q4_0, tokens: tokens}}) do
    digits = &:erlang.float_to_binary(&1, decimals: 3)
    over = &"#{digits.(&1)} (#{percent(&1 / ours[32] - 1)} over f32's #{digits.(ours[32])})"
    title = &"Perplexity of #{tokens} tokens in #{&1} bits"

    [
      line(title.(8), over.(ours[8]), "within 1%", abs(ours[8] / ours[32] - 1) <= 0.01),
      line(title.(4), over.(ours[4]), "at most Q4_0's #{digits.(q4_0)}", ours[4] <= q4_0)
    ]
  end

  defp judge({:held, _label, %{bits: bits, loaded: loaded, held: held}}) do
    title = "Memory after decoding in #{bits} bits, over the parameters' #{scaled(loaded, "B")}"
    [at_most(title, held / loaded, 1.15)]
  end

  defp judge({:compile, _label, %{compile_ms: ms, tracing_ms: tracing_ms}}) do
    value = "#{number(ms)} ms (Nx's tracing alone takes #{number(tracing_ms)})"
    [line("Tracing and compiling SmolLM2's generation", value, "at most 500 ms", ms <= 500)]
  end

  defp judge({:attention, _label, %{shape: {_batch, length, heads, depth}, bytes: bytes}}) do
    title = "Memory of attention, #{heads} heads of #{depth} over #{length} tokens"
    [line(title, scaled(bytes, "B"), "under 200 MB", bytes < 200.0e6)]
  end

  defp percent(share), do: :erlang.float_to_binary(100 * share, decimals: 2) <> "%"
end
