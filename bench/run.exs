# `make bench` runs this: mix run bench/run.exs --python PATH [--rounds N] [--seconds S] [LABEL...]
# A label is a workload's name, with @N for a mesh of N devices.

for file <- ~w(workloads peer runner report), do: Code.require_file("#{file}.ex", __DIR__)

defmodule Bench do
  @moduledoc "Times NxShard, XLA and PyTorch on the same inputs, one at a time."

  alias Bench.{Peer, Report, Runner, Workloads}

  @on_meshes ~w(train megatron stencil)
  @mesh_sizes [2, 8]

  @doc "Returns whether every result agreed with XLA's."
  @spec main([String.t()]) :: boolean()
  def main(argv) do
    switches = [python: :string, rounds: :integer, seconds: :float]
    {options, labels} = OptionParser.parse!(argv, strict: switches)
    cases = choose(labels)
    python = Keyword.fetch!(options, :python)
    counts = Enum.uniq([1 | for({_label, _name, devices} <- cases, devices, do: devices)])

    config = %{
      xla: Map.new(counts, &{&1, Peer.start(python, ["xla", "#{&1}"])}),
      torch: Peer.start(python, ["torch"]),
      folder: Path.join(Mix.Project.build_path(), "bench-#{System.pid()}"),
      rounds: Keyword.get(options, :rounds, 5),
      seconds: Keyword.get(options, :seconds, 0.4)
    }

    load_as_in_a_release()
    File.mkdir_p!(config.folder)

    try do
      run(cases, config)
    after
      File.rm_rf!(config.folder)
    end
  end

  defp choose(labels) do
    plain = for {name, _fun} <- Workloads.all() ++ Workloads.extras(), do: {name, name, nil}
    meshes = for name <- @on_meshes, size <- @mesh_sizes, do: {"#{name}@#{size}", name, size}
    all = plain ++ meshes

    chosen =
      for label <- labels do
        List.keyfind(all, label, 0) ||
          Mix.raise("No workload #{label}; choose from #{Enum.map_join(all, " ", &elem(&1, 0))}")
      end

    if chosen == [], do: all, else: chosen
  end

  defp run(cases, config) do
    Report.header(config)

    results =
      for {label, name, devices} <- cases do
        result = Runner.compare(name, devices, config)
        Report.row(label, result)
        :erlang.garbage_collect()
        {label, result}
      end

    scaling =
      for {"matmul", _result} <- results do
        {"matmul on one device against two", Runner.scaling("matmul", config)}
      end

    automatic =
      for {name, by_hand} <- Workloads.by_hand(), List.keymember?(results, name, 0) do
        {"#{name} on two devices", Runner.automatic(name, by_hand, config)}
      end

    averaged = Enum.reject(results, &List.keymember?(Workloads.extras(), elem(&1, 0), 0))
    {meshes, plain} = Enum.split_with(averaged, fn {label, _result} -> label =~ "@" end)
    IO.puts("")
    Report.mean("Plain workloads, against the faster peer", Enum.map(plain, &elem(&1, 1)))
    Report.mean("Mesh workloads, against XLA", Enum.map(meshes, &elem(&1, 1)))
    for {label, result} <- scaling ++ automatic ++ results, do: Report.note(label, result)

    not Enum.any?(
      scaling ++ automatic ++ results,
      &match?({_label, %{status: {:wrong, _why}}}, &1)
    )
  end

  # Otherwise the first compilation pays for loading code, and with an installed Nx every call
  # pays for protocols that Mix could not consolidate.
  defp load_as_in_a_release do
    for app <- [:nx, :nx_shard], do: Code.ensure_all_loaded!(Application.spec(app, :modules))

    for protocol <- [Nx.Container, Nx.LazyContainer], not Protocol.consolidated?(protocol) do
      types = Protocol.extract_impls(protocol, :code.get_path())
      {:ok, beam} = Protocol.consolidate(protocol, types)
      {:module, _} = :code.load_binary(protocol, ~c"consolidated", beam)
    end
  end
end

if not Bench.main(System.argv()), do: exit({:shutdown, 1})
