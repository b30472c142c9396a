defmodule Bench.Summary do
  @moduledoc "A line for each of the project's targets that the run measured, with its verdict."

  import Bench.Format

  alias Bench.{Growth, Ordinary, Runner, Workloads}

  @type results :: [{String.t(), Runner.result()}]

  # These two measure overheads, not kernels.
  @overheads ~w(tiny_call scalar_loop)

  # No ordinary program may be slower than this, against the faster peer.
  @floor 0.8

  # Caches and the collector make a large graph somewhat dearer. A quadratic pass would give 16.
  @linear_slack 1.5

  @spec speed(results()) :: [String.t()]
  def speed(results) do
    ran = for {_label, %{status: :ok}} = row <- results, do: row
    plain = Enum.filter(ran, &List.keymember?(Workloads.all(), elem(&1, 0), 0))
    meshes = Enum.filter(ran, &List.keymember?(Workloads.on_meshes(), elem(&1, 0), 0))
    {overheads, kernels} = Enum.split_with(plain, &(elem(&1, 0) in @overheads))
    {plain_count, mesh_count} = {length(Workloads.all()), length(Workloads.on_meshes())}
    compile = &(&1.compile_ms.xla / &1.compile_ms.ours)

    Enum.concat([
      mean(
        "Plain workloads, against the faster peer",
        plain,
        plain_count,
        &Runner.speedup/1,
        1.8
      ),
      worst("The worst of them, overheads aside", kernels, 0.9),
      worst("The worse of #{Enum.join(@overheads, " and ")}", overheads, 0.7),
      mean("Mesh workloads, against XLA", meshes, mesh_count, &Runner.speedup/1, 3),
      crowding(ran),
      mean("Compiling, against XLA", plain ++ meshes, plain_count + mesh_count, compile, 30),
      ordinary(Enum.filter(ran, &Ordinary.field(elem(&1, 0))), compile),
      decoding(Map.new(ran)["gpt2"])
    ])
  end

  defp ordinary(rows, compile) do
    count = length(Ordinary.all())
    cliffs = Enum.filter(rows, &(Ordinary.field(elem(&1, 0)) == "cliffs"))
    behind = for {label, result} <- rows, Runner.speedup(result) < @floor, do: label

    Enum.concat([
      mean("Ordinary programs, against the faster peer", rows, count, &Runner.speedup/1, 1.5),
      worst("The worst ordinary program", rows, @floor),
      worst("The worst of the cliffs", cliffs, @floor),
      if(behind == [], do: [], else: ["- Under #{@floor}x: #{Enum.join(behind, ", ")}"]),
      mean("Compiling ordinary programs, against XLA", rows, count, compile, 30)
    ])
  end

  @doc "No line without `rows`. `count` is how many a whole run has."
  @spec mean(String.t(), results(), pos_integer(), (Runner.result() -> float()), number()) :: [
          String.t()
        ]
  def mean(_title, [], _count, _ratio_of, _target), do: []

  def mean(title, rows, count, ratio_of, target) do
    logs = for {_label, result} <- rows, do: :math.log(ratio_of.(result))
    mean = :math.exp(Enum.sum(logs) / length(logs))
    [at_least("#{title} (geometric mean of #{length(rows)} of #{count})", mean, target)]
  end

  @spec worst(String.t(), results(), number()) :: [String.t()]
  def worst(_title, [], _target), do: []

  def worst(title, rows, target) do
    {label, result} = Enum.min_by(rows, &Runner.speedup(elem(&1, 1)))
    [at_least("#{title}, #{label}", Runner.speedup(result), target)]
  end

  defp crowding(results) do
    for {label, %{ms: %{two: two, eight: eight}}} <- results,
        do: at_most("Time of #{label}", Runner.median(eight) / Runner.median(two), 1.3)
  end

  defp decoding(nil), do: []

  defp decoding(%{compile_ms: %{ours: ms}} = result) do
    [
      at_least("GPT-2, with the same tokens as PyTorch", Runner.speedup(result), 1.3),
      line("GPT-2's compile time", "#{number(ms)} ms", "under 300 ms", ms < 300)
    ]
  end

  @spec memory(String.t(), [{atom(), non_neg_integer()}]) :: String.t()
  def memory(name, [{:ours, ours} | peers]) do
    theirs = Enum.map_join(peers, ", ", fn {peer, bytes} -> "#{peer} #{scaled(bytes, "B")}" end)
    leanest = peers |> Keyword.values() |> Enum.min()
    title = "Peak memory of #{name} over the leaner peer's (#{scaled(ours, "B")}; #{theirs})"
    at_most(title, ours / leanest, 1)
  end

  @doc "Compares the last point with the second, since fixed costs flatter the first."
  @spec growth([Growth.point()]) :: String.t()
  def growth([_first, small | _rest] = points) do
    large = List.last(points)
    title = "Compile time a layer at #{large.layers} layers over that at #{small.layers}"
    at_most(title, large.ms / large.layers / (small.ms / small.layers), @linear_slack)
  end

  @spec at_least(String.t(), float(), number()) :: String.t()
  def at_least(title, value, target),
    do: line(title, ratio(value), "at least #{target}x", value >= target)

  @spec at_most(String.t(), float(), number()) :: String.t()
  def at_most(title, value, target),
    do: line(title, ratio(value), "at most #{target}x", value <= target)

  @spec line(String.t(), String.t(), String.t(), boolean()) :: String.t()
  def line(title, value, target, met?),
    do: "- #{title}: #{value}; target #{target}, #{if met?, do: "met", else: "MISSED"}"
end
