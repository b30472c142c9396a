defmodule NxShard.ExamplesTest do
  use NxShard.Case

  import ExUnit.CaptureIO

  alias Scholar.{Cluster.KMeans, Decomposition.PCA, Linear.LogisticRegression}

  @compile {:no_warn_undefined, [KMeans, PCA, LogisticRegression]}
  @moduletag timeout: 300_000

  defp run(script) do
    {output, warnings} =
      Code.with_diagnostics(fn ->
        capture_io(fn -> Code.eval_file("examples/digits/#{script}") end)
      end)

    assert warnings == []
    [_, accuracy] = Regex.run(~r/Accuracy on the held-out digits: ([\d.]+)%/, output)
    {output, String.to_float(accuracy)}
  end

  test "the demo leads with 95% and a short plan, with the same losses on two nodes" do
    {output, accuracy} = run("train.exs")
    assert output =~ "all_reduce/model" and output =~ "all_reduce/data"

    assert output =~ "split over :model: b1, w1, w2" and
             output =~ "split over :data: images, labels"

    assert accuracy >= 95 and String.starts_with?(output, "Accuracy")
    assert length(String.split(output, "\n")) < 25

    for module <- [Digits, Digits.Model], do: :code.delete(module)
    System.put_env("NODES", "2")
    on_exit(fn -> System.delete_env("NODES") end)
    {spread, accuracy} = run("train.exs")
    assert spread =~ "from a node to others" and accuracy >= 95

    losses = &for([_line, loss] <- Regex.scan(~r/loss ([\d.]+)/, &1), do: String.to_float(loss))
    assert length(losses.(spread)) == 9
    Enum.zip_with(losses.(output), losses.(spread), &assert_in_delta(&1, &2, 1.5e-4))
  end

  @tag :axon
  test "Axon trains a CNN on a mesh" do
    {output, accuracy} = run("axon_cnn.exs")
    assert output =~ "split as [[:data], []]"
    assert accuracy >= 95
  end

  describe "Scholar" do
    @describetag :scholar

    setup do
      seed(1)
      labels = Nx.remainder(Nx.iota({30}), 3)
      centres = Nx.tensor([[3, 0, 0, 1], [0, 2, 0, -1], [-2, -2, 1, 0]])
      %{x: Nx.add(Nx.take(centres, labels), random({30, 4})), labels: labels}
    end

    test "runs on the digits" do
      assert {_output, accuracy} = run("scholar.exs")
      assert accuracy >= 90
    end

    test "k-means agrees with the Evaluator", %{x: x} do
      fit = &KMeans.fit(&1, num_clusters: 3, num_runs: 2, key: &2)
      assert_agrees_sharded(fit, [x, Nx.Random.key(3)], count: 4)
    end

    # The Evaluator's iterative SVD is only good to about this tolerance.
    test "PCA agrees with the Evaluator", %{x: x} do
      assert_agrees_sharded(&PCA.fit(&1, num_components: 2), [x], count: 4, tolerance: 1.0e-3)
    end

    test "logistic regression agrees with the Evaluator", %{x: x, labels: labels} do
      fit = &LogisticRegression.fit(&1, &2, num_classes: 3, max_iterations: 10)
      assert_agrees_sharded(fit, [x, labels], count: 4, tolerance: 1.0e-4)
    end
  end
end
