for pattern <-
      ~w(ordinary/common ordinary/* workloads peer costs runner format peaks summary chart) ++
        ~w(sweep/ops sweep/sweep models/timing models/targets),
    file <- Path.wildcard(Path.expand("../../bench/#{pattern}.ex", __DIR__)) do
  Code.require_file(file)
end

defmodule NxShard.BenchTest do
  use ExUnit.Case, async: true

  alias Bench.{Chart, Costs, Ordinary, Peaks, Runner, Summary, Sweep}
  alias Bench.Models.{Targets, Timing}

  defp result(ours, peers) do
    ms = Map.new([{:ours, ours} | peers], fn {key, ms} -> {key, [ms]} end)
    %{status: :ok, ms: ms, compile_ms: %{ours: 2.0, xla: 50.0}}
  end

  test "the summary judges each target against the faster peer, and leaves out failures" do
    lines =
      Summary.speed([
        {"gelu", result(1.0, xla: 8.0, torch: 9.0)},
        {"sort", result(2.0, xla: 9.0, torch: 1.0)},
        {"conv", %{result(1.0, xla: 99.0) | status: {:wrong, "differs"}}},
        {"qr", result(1.0, xla: 99.0)},
        {"train@2", result(2.0, xla: 8.0)},
        {"train@8", result(3.0, xla: 12.0)},
        {"train@8 over train@2", %{status: :ok, ms: %{two: [2.0], eight: [3.0]}}}
      ])

    assert [plain, worst, mesh, crowding, compile] = lines
    assert plain =~ "2 of 17): 2.00x; target at least 1.8x, met"
    assert worst =~ "sort: 0.50x; target at least 0.9x, MISSED"
    assert mesh =~ "2 of 6): 4.00x; target at least 3x, met"
    assert crowding =~ "train@8 over train@2: 1.50x; target at most 1.3x, MISSED"
    assert compile =~ "4 of 23): 25.00x; target at least 30x, MISSED"
    assert Summary.memory("block", ours: 30, xla: 20, torch: 40) =~ ~r/1.50x.*MISSED/
  end

  test "the summary judges ordinary programs, and the cliffs among them" do
    assert [mean, worst, cliff, behind, _compile] =
             Summary.speed([
               {"histogram", result(1.0, xla: 9.0, torch: 8.0)},
               {"sobel", result(2.0, xla: 1.0)}
             ])

    assert mean =~ "2.00x; target at least 1.5x, met"
    assert worst =~ "sobel: 0.50x; target at least 0.8x, MISSED"
    assert cliff =~ "histogram: 8.00x; target at least 0.8x, met"
    assert behind == "- Under 0.8x: sobel"
  end

  test "every ordinary program has a name of its own, and a version for the peers" do
    names = for {name, _field, _fun} <- Ordinary.all(), do: name
    assert names -- Enum.uniq(names) == []

    for {name, field, _fun} <- Ordinary.all() do
      refute List.keymember?(Bench.Workloads.all() ++ Bench.Workloads.extras(), name, 0)

      assert File.read!(Path.expand("../../bench/ordinary/#{field}.py", __DIR__)) =~
               "def #{name}("
    end
  end

  test "a contender that has spent its budget gets no more turns" do
    slow = fn -> tap(2.0, fn _ms -> Process.sleep(2) end) end
    assert Runner.alternate([slow: slow], 3, 0.001) == %{slow: [2.0]}
  end

  test "the sweep has every operation of a backend" do
    ops = Sweep.Ops.all() ++ Sweep.Ops.factorisations()
    swept = for op <- ops, do: op.name |> String.split(":") |> hd() |> String.to_atom()

    storage =
      ~w(init constant from_binary to_binary to_batched inspect from_pointer to_pointer)a ++
        ~w(backend_copy backend_transfer backend_deallocate block optional)a

    assert Keyword.keys(Nx.Backend.behaviour_info(:callbacks)) -- (swept ++ storage) == []
  end

  test "the sweep flags what is far from its limit, and jumps between neighbours" do
    point = &%{op: "exp", variant: &1, times: &2}
    series = [[point.("a", 2.0), point.("b", 3.0), point.("c", 12.0)], [point.("d", 1.0)]]
    flags = series |> Sweep.report() |> Enum.filter(&String.starts_with?(&1, "- "))
    assert flags == ["- exp: c (12)", "- exp b to exp c: 4.00x"]
  end

  test "the models' targets are judged against the fastest peer, and leave out failures" do
    quantized = Map.put(result(1.0, onnx: 2.0), :errors, %{ours: 0.03, onnx: 0.02})
    perplexities = %{32 => 20.0, 8 => 20.1, 4 => 25.0}

    lines =
      Targets.lines([
        {:f32, "bert", result(1.0, onnx: 8.0, torch: 9.0)},
        {:f32, "vit", result(2.0, onnx: 9.0, torch: 1.0)},
        {:f32, "whisper", %{result(1.0, onnx: 99.0) | status: {:wrong, "differs"}}},
        {{:token, 16}, "", result(1.0, llama: 1.2)},
        {{:token, 4}, "", result(1.0, llama: 1.2)},
        {:quantized, "minilm:8bit", quantized},
        {:perplexity, "", %{status: :ok, ours: perplexities, q4_0: 24.0, tokens: 9}}
      ])

    assert [mean, worst, sixteen, four, speed, error, close, far] = lines
    assert mean =~ "2 of 8): 2.00x; target at least 1.3x, met"
    assert worst =~ "vit: 0.50x; target at least 1x, MISSED"
    assert sixteen =~ "1.20x; target at least 1.1x, met"
    assert four =~ "1.20x; target at least 1.25x, MISSED"
    assert speed =~ "2.00x; target at least 1x, met"
    assert error =~ "3.00%; target under theirs, 2.00%, MISSED"
    assert close =~ "(0.50% over f32's 20.000); target within 1%, met"
    assert far =~ "target at most Q4_0's 24.000, MISSED"
  end

  test "a peer counts at its fastest variant" do
    timers =
      for {key, ms} <- [{{:ours, ""}, 2.0}, {{:onnx, "plain"}, 5.0}, {{:onnx, "fused"}, 3.0}],
          do: {key, fn -> ms end}

    result = Timing.compare(timers, :ok, %{rounds: 1})
    assert result.best.onnx == "fused" and Runner.speedup(result) == 1.5
  end

  test "a workload's share is of the peak that bounds it" do
    [a, b] = [Nx.template({10, 20}, :f32), Nx.template({20, 30}, :f32)]
    cost = Costs.of("matmul", [a, b], Nx.template({10, 30}, :f32))
    assert cost == %{flops: 12_000, bytes: 4400}
    assert Peaks.share(%{flops: 12_000, read: 8800, copy: 1}, cost, 2000.0) == {"FMA", 0.5}
    assert Peaks.share(%{flops: 48_000, read: 1, copy: 8800}, cost, 2000.0) == {"memory", 0.25}
  end

  test "every measured compilation traces afresh" do
    test = self()
    fun = &tap(Nx.exp(&1), fn _expr -> send(test, :traced) end)

    for _ <- 1..2 do
      Runner.compile_ms(fun, [Nx.iota({3})], [])
      assert_received :traced
    end
  end

  test "the chart draws a loss as long as the equal win" do
    svg =
      IO.iodata_to_binary(Chart.svg([{"Rows", [{"win", 4.0}, {"loss", 0.25}, {"wrong", nil}]}]))

    assert [[length], [length]] =
             Regex.scan(~r/width="(\d+)" height="14"/, svg, capture: :all_but_first)

    assert svg =~ ">4.00x<" and svg =~ ">0.25x<" and svg =~ ">failed<"
  end
end
