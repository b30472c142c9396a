defmodule Bench.Models do
  @moduledoc "Measures Bumblebee's pretrained models beside ONNX Runtime, PyTorch and llama.cpp."

  alias Bench.Models.{Footprint, Forward, Generation, Pretrained, Report, Targets}
  alias Bench.{Peer, Runner}

  @typedoc "`peers` has those that the labels need. `folder` carries tensors to and from them."
  @type config :: %{
          peers: %{optional(:torch | :onnx | :llama) => port()},
          folder: Path.t(),
          rounds: pos_integer(),
          seconds: float(),
          threads: pos_integer()
        }

  @typedoc "What a label measured: rows of the table, each a `t:Bench.Runner.result/0`, and figures."
  @type finding :: {Targets.kind(), String.t(), map()}

  @defaults %{rounds: 7, seconds: 0.15, threads: 2}
  @scripts %{torch: "pretrained.py", onnx: "onnx_peer.py", llama: "llama_peer.py"}

  @doc "Returns whether every result agreed with the reference. `folder` is for scratch files."
  @spec main([String.t()], Path.t()) :: boolean()
  def main(argv, folder) do
    {options, labels} = OptionParser.parse!(argv, strict: Bench.switches())
    python = options[:python] || Mix.raise("--python must name the peers' interpreter")
    config = Map.merge(@defaults, Map.new(options))
    if config.rounds < 1, do: Mix.raise("--rounds must be at least 1")

    if config.threads not in 1..System.schedulers(),
      do: Mix.raise("--threads must be from 1 to #{System.schedulers()}")

    jobs = choose(labels)

    peers =
      for key <- Enum.uniq([:torch | Enum.flat_map(jobs, &elem(&1, 1))]),
          into: %{},
          do: {key, Peer.start(python, [@scripts[key], "#{config.threads}"])}

    # With no mesh, a call takes a device for each online scheduler.
    :erlang.system_flag(:schedulers_online, config.threads)
    Pretrained.start()
    Runner.load_as_in_a_release()
    run(jobs, Map.merge(config, %{peers: peers, folder: folder}))
  end

  # A label, its peers besides PyTorch, and how to measure it.
  defp jobs do
    forward = &{&1, [:onnx], fn label, config -> Forward.compare(label, &2, &3, &4, config) end}

    [
      forward.("minilm:1x16", "minilm", "1x16", 32),
      forward.("minilm:32x128", "minilm", "32x128", 32),
      forward.("bert", "bert", "1x128", 32),
      forward.("resnet:1", "resnet", "1", 32),
      forward.("resnet:8", "resnet", "8", 32),
      forward.("vit", "vit", "1", 32),
      forward.("whisper", "whisper", "1", 32),
      forward.("minilm:8bit:1x16", "minilm", "1x16", 8),
      forward.("minilm:8bit:32x128", "minilm", "32x128", 8),
      {"smollm2:prompt", [:onnx], &Generation.prompt/2},
      {"smollm2:16bit", [:llama], &Generation.against_llama(&1, 16, &2)},
      {"smollm2:8bit", [:llama], &Generation.against_llama(&1, 8, &2)},
      {"smollm2:4bit", [:llama], &Generation.against_llama(&1, 4, &2)},
      {"smollm2:cache", [], &Generation.cache/2},
      {"smollm2:perplexity", [], &Generation.perplexity/2},
      {"smollm2:memory", [], &Footprint.held/2},
      {"smollm2:compile", [], &Footprint.compile/2},
      {"attention", [], &Footprint.attention/2}
    ]
  end

  defp choose([]), do: jobs()
  defp choose(labels), do: labels |> Enum.flat_map(&named/1) |> Enum.uniq_by(&elem(&1, 0))

  defp named("models"), do: jobs()

  defp named(label) do
    with [] <- Enum.filter(jobs(), &String.starts_with?("#{elem(&1, 0)}:", "#{label}:")) do
      Mix.raise(
        "No label #{label}; choose from #{Enum.map_join(jobs(), " ", &elem(&1, 0))} models"
      )
    end
  end

  defp run(jobs, config) do
    Bench.Report.machine(Map.values(config.peers))
    Report.header(config)

    findings =
      Enum.flat_map(jobs, fn {label, _peers, measure} ->
        findings = measure.(label, config)
        Enum.each(findings, &Report.row/1)
        :erlang.garbage_collect()
        findings
      end)

    IO.puts("")
    Enum.each(findings, &Report.note/1)
    IO.puts("")
    Enum.each(Targets.lines(findings), &IO.puts/1)
    not Enum.any?(findings, &match?({_kind, _label, %{status: {:wrong, _why}}}, &1))
  end
end
