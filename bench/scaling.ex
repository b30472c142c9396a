defmodule Bench.Scaling do
  @moduledoc "Times the large workloads on more and more cores, beside `Bench.Estimate`."

  import Bench.Format
  import Nx.Defn

  alias Bench.{Estimate, Runner, Workloads}
  alias Nx.Defn.Mesh

  @estimated [16, 64, 128]
  @rounds 20_000

  @doc "Prints a table. `counts` are the numbers of cores to run on."
  @spec run([pos_integer()], Runner.config()) :: :ok
  def run(counts, config) do
    costs = costs(config)

    IO.puts(
      "\nCosts in ns: #{Enum.map_join(costs, ", ", fn {name, ns} -> "#{name} #{number(ns)}" end)}\n"
    )

    columns =
      Enum.map(counts, &"#{&1}: ms, measured (estimated)") ++
        Enum.map(@estimated, &"#{&1}: estimated speed-up")

    IO.puts(
      row(["Workload" | columns]) <> "\n" <> row(List.duplicate("---", length(columns) + 1))
    )

    for {name, fun, shapes} <- Workloads.large() do
      args = Enum.map(shapes, &waves/1)
      estimate = &on(&1, fn -> Estimate.ms(NxShard.explain(fun, args), costs) end)
      # A plan counts a loop's body once.
      loops? = Enum.any?(NxShard.explain(fun, args).steps, &(&1.kind == "loop"))

      timers =
        for count <- counts,
            do: {count, fn -> on(count, fn -> time(fun, args, [], config) end) end}

      measured = Runner.alternate(timers, config.rounds)

      cells =
        for count <- counts,
            do:
              "#{number(Runner.median(measured[count]))} (#{number(if not loops?, do: estimate.(count))})"

      IO.puts(
        row(
          [name | cells] ++ for(count <- @estimated, do: ratio(estimate.(1) / estimate.(count)))
        )
      )
    end

    :ok
  end

  @doc "Powers of two, and all of this machine's cores."
  @spec counts() :: [pos_integer()]
  def counts do
    cores = NxShard.Runtime.Cores.devices()
    Enum.take_while(Stream.iterate(1, &(2 * &1)), &(&1 < cores)) ++ [cores]
  end

  defp row(cells), do: "| #{Enum.join(cells, " | ")} |"

  defp on(count, fun) do
    Application.put_env(:nx_shard, :devices, count)
    fun.()
  after
    Application.delete_env(:nx_shard, :devices)
  end

  defp waves(shape),
    do: NxShard.jit_apply(fn -> Nx.divide(Nx.sin(Nx.iota(shape, type: :f32)), 10) end, [])

  defp time(fun, args, opts, config) do
    call = NxShard.jit(fun, opts)
    apply(call, args)
    stop = System.monotonic_time(:microsecond) + config.seconds * 1.0e6

    Stream.repeatedly(fn -> elem(:timer.tc(call, args), 0) / 1000 end)
    |> Stream.with_index()
    |> Enum.take_while(fn {_ms, run} -> run < 3 or System.monotonic_time(:microsecond) < stop end)
    |> Enum.map(&elem(&1, 0))
    |> Runner.median()
  end

  # Each from a small program of its own, none of which is a workload.
  defp costs(config) do
    each = fn fun, shapes, devices, amount ->
      {args, opts} = {Enum.map(shapes, &waves/1), [mesh: Mesh.new(x: devices)]}
      ms = Runner.median(for _round <- 1..config.rounds, do: time(fun, args, opts, config))
      1.0e6 * ms / Enum.sum(Enum.map(NxShard.explain(fun, args, opts).steps, amount))
    end

    product = each.(&Nx.dot/2, [{768, 768}, {768, 768}], 1, & &1.work)
    thin = &Nx.dot(&1, Nx.negate(&2))
    with_packing = each.(thin, [{16, 512}, {512, 512}], 1, &Enum.sum(&1.packed))

    %{
      product: product,
      packing: with_packing - 16 * product / 4,
      other:
        each.(&Nx.sum(Nx.multiply(&1, Nx.sigmoid(Nx.add(&1, 1)))), [{512, 1024}], 1, & &1.work),
      byte: each.(&Nx.add/2, [{4096, 4096}, {4096, 4096}], 1, & &1.bytes),
      barrier: each.(&meetings/1, [{2}], 2, &if(&1.awaits == :all, do: @rounds, else: 0))
    }
  end

  defnp meetings(x) do
    while x, _round <- 1..@rounds do
      NxShard.constrain(x, %{0 => :x}) * 0.5 + Nx.reduce_max(x) * 0.5
    end
  end
end
