defmodule Bench.Models.Footprint do
  @moduledoc "What a model costs besides running time: memory, and compiling."

  alias Bench.Models.{Generation, Pretrained}
  alias Bench.{Models, Runner}

  @compile {:no_warn_undefined, [Axon, Axon.ModelState, Bumblebee.Layers]}

  @attention {1, 8192, 12, 64}

  # The pool keeps a freed block for three seconds.
  @patience_ms 4000

  @doc "The runtime's bytes after loading SmolLM2, and once it is idle after decoding."
  @spec held(String.t(), Models.config()) :: [Models.finding()]
  def held(label, config) do
    for bits <- [32, 16, 8, 4] do
      before = live_bytes()
      model = Pretrained.load("smollm2", bits, config)
      loaded = live_bytes() - before
      {run, _result} = Pretrained.warm(Generation.decoding(model, config))
      held = live_bytes() + pooled_bytes(@patience_ms) - before
      # Keeps the function and the parameters alive until they have been counted.
      Process.put(__MODULE__, {run, model})
      Process.delete(__MODULE__)
      {:held, label, %{status: :ok, bits: bits, loaded: loaded, held: held}}
    end
  end

  defp live_bytes do
    Enum.each(Process.list(), &:erlang.garbage_collect/1)
    # Destructors run a little later.
    Process.sleep(100)
    NxShard.Runtime.memory().live
  end

  defp pooled_bytes(patience_ms) do
    case NxShard.Runtime.memory().pooled do
      bytes when bytes == 0 or patience_ms <= 0 ->
        bytes

      _bytes ->
        Process.sleep(100)
        pooled_bytes(patience_ms - 100)
    end
  end

  @doc "Tracing and compiling SmolLM2's generation, each time in a new process."
  @spec compile(String.t(), Models.config()) :: [Models.finding()]
  def compile(label, config) do
    {fun, args} = Generation.decoding(Pretrained.load("smollm2", 32, config), config)
    median = &Runner.median(for _ <- 1..config.rounds, do: Task.await(Task.async(&1), :infinity))
    trace = fn -> Nx.Defn.debug_expr_apply(fun, args) end
    ms = median.(fn -> Runner.compile_ms(fun, args, []) end)
    tracing_ms = median.(fn -> elem(:timer.tc(trace), 0) / 1000 end)
    [{:compile, label, %{status: :ok, compile_ms: ms, tracing_ms: tracing_ms}}]
  end

  @doc "The planned memory of Bumblebee's causal attention layer, inputs and result included."
  @spec attention(String.t(), Models.config()) :: [Models.finding()]
  def attention(label, _config) do
    {batch, length, _heads, _depth} = @attention
    inputs = Map.new(~w(query key value), &{&1, Nx.template(@attention, :f32)})
    inputs = Map.put(inputs, "mask", Nx.template({batch, length}, :u32))
    [query, key, value, mask] = Enum.map(~w(query key value mask), &Axon.input/1)
    none = Bumblebee.Layers.none()

    {output, _weights} =
      Bumblebee.Layers.attention(query, key, value, mask, none, none, none, causal: true)

    {_init, predict} = Axon.build(output)
    plan = NxShard.explain(predict, [Axon.ModelState.empty(), inputs])
    [{:attention, label, %{status: :ok, shape: @attention, bytes: plan.peak_bytes}}]
  end
end
