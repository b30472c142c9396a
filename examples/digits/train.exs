Code.require_file("data.ex", __DIR__)
Code.require_file("report.ex", __DIR__)

defmodule Digits.Model do
  @moduledoc "A two-layer classifier, in ordinary `defn`. Nothing here knows about sharding."

  import Nx.Defn

  @type params :: %{w1: Nx.t(), b1: Nx.t(), w2: Nx.t(), b2: Nx.t()}

  @rate 0.5

  @spec logits(params(), Nx.t()) :: Nx.t()
  defn logits(params, images) do
    hidden = Nx.max(Nx.dot(images, params.w1) + params.b1, 0)
    Nx.dot(hidden, params.w2) + params.b2
  end

  @spec loss(params(), Nx.t(), Nx.t()) :: Nx.t()
  defn loss(params, images, labels) do
    scores = logits(params, images)
    scores = scores - stop_grad(Nx.reduce_max(scores, axes: [1], keep_axes: true))
    chosen = Nx.new_axis(labels, 1) == Nx.iota({1, 10})
    Nx.mean(Nx.log(Nx.sum(Nx.exp(scores), axes: [1])) - Nx.sum(scores * chosen, axes: [1]))
  end

  @spec step(params(), Nx.t(), Nx.t()) :: {params(), Nx.t()}
  defn step(params, images, labels) do
    {loss, grads} = value_and_grad(params, &loss(&1, images, labels))
    {descend(params, grads), loss}
  end

  deftransformp descend(params, grads) do
    Map.merge(params, grads, fn _name, value, grad ->
      Nx.subtract(value, Nx.multiply(@rate, grad))
    end)
  end

  @spec accuracy(params(), Nx.t(), Nx.t()) :: Nx.t()
  defn accuracy(params, images, labels) do
    Nx.mean(Nx.argmax(logits(params, images), axis: 1) == labels)
  end
end

defmodule Digits do
  @moduledoc "Trains the classifier with the batch split over `:data` and the hidden layer over `:model`."

  alias Digits.{Data, Model, Report}

  @compile {:no_warn_undefined, Loopback}

  @hidden 256
  @batch 64
  @epochs 40

  @param_specs %{w1: %{1 => :model}, b1: %{0 => :model}, w2: %{0 => :model}, b2: :replicated}
  @by_row %{0 => :data}

  @spec main() :: :ok
  def main do
    mesh = Nx.Defn.Mesh.new([data: 2, model: 2], nodes: nodes(System.get_env("NODES", "1")))
    {train, test} = Data.split()
    place = &NxShard.shard(Data.tensors(&1), mesh, {@by_row, @by_row})
    batches = train |> Enum.chunk_every(@batch) |> Enum.map(place)
    {test_images, test_labels} = place.(test)
    params = initial_params()

    opts = [compiler: NxShard, mesh: mesh, input_shardings: [@param_specs, @by_row, @by_row]]
    step = Nx.Defn.jit(&Model.step/3, opts)
    accuracy = Nx.Defn.jit(&Model.accuracy/3, opts)
    score = &Nx.to_number(accuracy.(&1, test_images, test_labels))

    plan = NxShard.explain(&Model.step/3, [params | Tuple.to_list(hd(batches))], opts)

    {micros, {epochs, _params}} =
      :timer.tc(fn ->
        Enum.map_reduce(1..@epochs, params, &epoch(&1, &2, batches, step, score))
      end)

    Report.print(epochs, micros, plan, Enum.sort(Map.keys(params)) ++ [:images, :labels])
  end

  defp nodes("1"), do: nil

  defp nodes(count) when count in ~w(2 4) do
    Code.require_file("../nodes/loopback.ex", __DIR__)
    for {node, _peer} <- Loopback.start(String.to_integer(count)), do: node
  end

  defp nodes(other),
    do: raise(ArgumentError, "expected NODES to be 1, 2 or 4, got: #{inspect(other)}")

  defp epoch(number, params, batches, step, score) do
    {losses, params} =
      Enum.map_reduce(batches, params, fn {images, labels}, params ->
        {params, loss} = step.(params, images, labels)
        {Nx.to_number(loss), params}
      end)

    {%{number: number, losses: losses, score: score.(params)}, params}
  end

  defp initial_params do
    %{
      w1: weights(64, @hidden),
      b1: Nx.broadcast(0.0, {@hidden}),
      w2: weights(@hidden, 10),
      b2: Nx.broadcast(0.0, {10})
    }
  end

  defp weights(rows, columns) do
    Nx.tensor(for _ <- 1..rows, do: for(_ <- 1..columns, do: :rand.normal(0, 1 / rows)))
  end
end

Digits.main()
