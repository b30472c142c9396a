defmodule Bench do
  @moduledoc "Measures NxShard, XLA and PyTorch on the same inputs, one at a time."

  alias Bench.{
    Chart,
    Checkpoints,
    Decoding,
    Growth,
    Load,
    Memory,
    Nodes,
    Ordinary,
    Peaks,
    Peer,
    Report,
    Runner,
    Scaling,
    Summary,
    Sweep,
    Workloads
  }

  @switches [
    python: :string,
    rounds: :integer,
    seconds: :float,
    tokens: :integer,
    model: :string,
    chart: :string,
    threads: :integer,
    alone: :boolean
  ]
  @defaults %{
    rounds: 15,
    seconds: 0.1,
    tokens: 64,
    model: "openai-community/gpt2",
    chart: nil,
    alone: false
  }

  # There are many of them, so each gets fewer by default.
  @ordinary_rounds 5

  @doc "The options of both runs, since `make bench` gives each the same ones."
  @spec switches() :: keyword()
  def switches, do: @switches

  @doc "Returns whether every result agreed with the peers'. `folder` is for scratch files."
  @spec main([String.t()], Path.t()) :: boolean()
  def main(argv, folder) do
    {options, labels} = OptionParser.parse!(argv, strict: @switches)
    python = options[:python] || Mix.raise("--python must name the peers' interpreter")
    jobs = choose(labels)
    counts = Enum.uniq([1 | for({:time, {_label, _name, size}} <- jobs, size, do: size)])

    config =
      @defaults
      |> Map.merge(Map.new(options))
      |> Map.merge(%{
        xla: Map.new(counts, &{&1, Peer.start(python, ["peers.py", "xla", "#{&1}"])}),
        torch: if(!options[:alone], do: Peer.start(python, ["peers.py", "torch"])),
        ordinary_rounds: options[:rounds] || @ordinary_rounds,
        folder: folder
      })

    if config.rounds < 1, do: Mix.raise("--rounds must be at least 1")

    if config.alone and
         Enum.any?(jobs, &(&1 == {:time, {"gpt2", "gpt2", nil}} or elem(&1, 0) == :memory)),
       do: Mix.raise("--alone needs labels, and takes neither gpt2 nor memory")

    if config.chart, do: File.mkdir_p!(Path.dirname(config.chart))
    Runner.load_as_in_a_release()
    run(jobs, config)
  end

  defp choose(labels) do
    plain = for {name, _fun} <- Workloads.all() ++ Workloads.extras(), do: {name, name, nil}
    timed = plain ++ Workloads.on_meshes() ++ [{"gpt2", "gpt2", nil}]

    all =
      for({label, _name, _devices} = row <- timed, do: {label, {:time, row}}) ++
        for(
          {name, field, _fun} <- Ordinary.all(),
          do: {"ordinary:#{field}:#{name}", {:time, {name, name, nil}}}
        ) ++
        for(name <- Memory.workloads(), do: {"memory:#{name}", {:memory, name}}) ++
        [{"compile", {:growth, true}}, {"peaks", {:peaks, true}}, {"nodes", {:nodes, true}}] ++
        [
          {"checkpoint", {:checkpoint, true}},
          {"load", {:load, true}},
          {"scaling", {:scaling, true}},
          {"sweep", {:sweep, ""}}
        ]

    if labels == [],
      do: Enum.map(all, &elem(&1, 1)),
      else: labels |> Enum.flat_map(&jobs(&1, all)) |> Enum.uniq()
  end

  defp jobs("sweep:" <> prefix, _all), do: [{:sweep, prefix}]

  defp jobs(label, all) do
    with [] <- for({name, job} <- all, label in labels(name), do: job) do
      known = all |> Enum.flat_map(&labels(elem(&1, 0))) |> Enum.uniq()
      Mix.raise("No label #{label}; choose from #{Enum.join(known, " ")}")
    end
  end

  defp labels("ordinary:" <> field_and_name), do: ["ordinary" | String.split(field_and_name, ":")]
  defp labels(name), do: [name, hd(String.split(name, ":"))]

  defp run(jobs, config) do
    Report.machine(if config.alone, do: [], else: [config.xla[1], config.torch])
    counted? = Enum.any?(Keyword.get_values(jobs, :time), &(!Ordinary.field(elem(&1, 1))))

    peaks =
      if counted? || jobs[:peaks] || jobs[:sweep],
        do: tap(Peaks.measure(config.folder), &Report.peaks/1)

    results = time(Keyword.get_values(jobs, :time), peaks, config)
    notes = results ++ against_ourselves(results, config)
    IO.puts("")
    for {label, result} <- notes, do: Report.note(label, result)
    if config.chart, do: File.write!(config.chart, chart(results))

    growth = if jobs[:growth], do: tap(Growth.measure(config.rounds), &Report.growth/1)
    IO.puts("")
    if !config.alone, do: Enum.each(Summary.speed(notes), &IO.puts/1)
    if growth, do: IO.puts(Summary.growth(growth))
    for {:memory, name} <- jobs, do: IO.puts(memory(name, config))
    if jobs[:scaling], do: Scaling.run(Scaling.counts(), config)
    if jobs[:load], do: Enum.each(Load.measure(), &IO.puts/1)
    if jobs[:nodes], do: Enum.each(Nodes.measure(config), &IO.puts/1)
    if jobs[:checkpoint], do: Enum.each(Checkpoints.measure(config), &IO.puts/1)
    for {:sweep, prefix} <- jobs, do: Sweep.run(prefix, peaks)

    not Enum.any?(notes, &match?({_label, %{status: {:wrong, _why}}}, &1))
  end

  defp time([], _peaks, _config), do: []

  defp time(rows, peaks, config) do
    Report.header(config)

    for {label, name, devices} <- rows do
      result =
        cond do
          name == "gpt2" ->
            Decoding.compare(config)

          Ordinary.field(name) ->
            Runner.compare(name, nil, %{config | rounds: config.ordinary_rounds})

          true ->
            Runner.compare(name, devices, config)
        end

      Report.row(label, result, peaks)
      :erlang.garbage_collect()
      {label, result}
    end
  end

  defp against_ourselves(_results, %{alone: true}), do: []

  defp against_ourselves(results, config) do
    scaling =
      for {"matmul", _result} <- results do
        {"matmul on one device against two", Runner.scaling("matmul", [one: 1, two: 2], config)}
      end

    automatic =
      for {name, by_hand} <- Workloads.by_hand(), List.keymember?(results, name, 0) do
        {"#{name} on two devices", Runner.automatic(name, by_hand, config)}
      end

    crowding =
      for {label, name, 8} <- Workloads.on_meshes(), List.keymember?(results, label, 0) do
        {"#{label} over #{name}@2", Runner.scaling(name, [two: 2, eight: 8], config)}
      end

    scaling ++ automatic ++ crowding
  end

  defp memory(name, config) do
    if Memory.available?(),
      do: Summary.memory(name, Memory.compare(name, config)),
      else: "- Peak memory of #{name}: not measured, since that needs Linux's /proc"
  end

  defp chart(results) do
    groups = [
      {"Against the faster peer", Workloads.all() ++ Workloads.extras()},
      {"Ordinary programs, against the faster peer", Ordinary.all()},
      {"On a mesh, against XLA", Workloads.on_meshes()},
      {"Decoding, against PyTorch", [{"gpt2"}]}
    ]

    Chart.svg(
      for {heading, members} <- groups do
        rows = Enum.filter(results, &List.keymember?(members, elem(&1, 0), 0))
        {heading, for({label, result} <- rows, do: {label, Runner.speedup(result)})}
      end
    )
  end
end
