defmodule Bench.Models.Forward do
  @moduledoc "Times one pass of a model beside ONNX Runtime and PyTorch, and checks all against PyTorch."

  alias Bench.Models.{Pretrained, Timing}
  alias Bench.{Models, Peer}

  # The relative error beyond which a result is wrong. A wrong model has about 1.
  @tolerance %{32 => 1.0e-4, 8 => 0.25}

  @spec compare(String.t(), String.t(), String.t(), 32 | 8, Models.config()) :: [Models.finding()]
  def compare(label, name, size, bits, config) do
    model = Pretrained.load(name, bits, config)
    args = [model.params, Pretrained.inputs(name, size, config)]
    {run, output} = Pretrained.warm({Pretrained.predict(model, &output(name, &1)), args})
    result = against_peers(run, output, "#{name} #{size}", bits, config)
    [{if(bits == 32, do: :f32, else: :quantized), label, result}]
  end

  defp output("whisper", outputs), do: outputs.encoder_hidden_state
  defp output(name, outputs) when name in ~w(resnet vit), do: outputs.logits
  defp output(_name, outputs), do: outputs.hidden_state

  @doc "Times `run` beside the peers' case of that name, whose result `output` should match."
  @spec against_peers((-> term()), Nx.t(), String.t(), 32 | 8, Models.config()) :: map()
  def against_peers(run, output, case_name, bits, config) do
    %{torch: torch, onnx: onnx} = config.peers
    Peer.ask(torch, "load #{case_name}")
    variants = onnx |> Peer.ask("load #{case_name} #{bits}") |> String.split()
    path = Path.join(config.folder, "result")
    error = fn _written -> torch |> Peer.ask("error #{path}") |> String.to_float() end

    ours = error.(File.write!(path, Nx.to_binary(output)))
    theirs = for variant <- variants, do: error.(Peer.ask(onnx, "save #{variant} #{path}"))

    status =
      cond do
        ours > @tolerance[bits] ->
          {:wrong, "relative error #{ours}"}

        Enum.max(theirs) > @tolerance[bits] ->
          {:wrong, "ONNX Runtime's error #{Enum.max(theirs)}"}

        true ->
          :ok
      end

    [Timing.ours(fn -> Timing.elapsed_ms(run) end, config)]
    |> Enum.concat(Timing.peer(:onnx, variants, config))
    |> Enum.concat(if bits == 32, do: Timing.peer(:torch, [""], config), else: [])
    |> Timing.compare(status, config)
    |> Map.put(:errors, %{ours: ours, onnx: Enum.min(theirs)})
  end
end
