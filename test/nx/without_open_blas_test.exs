defmodule NxShard.WithoutOpenBLASTest do
  use NxShard.Case

  alias Nx.LinAlg
  alias NxShard.Nodes

  # The node is a VM of its own, which finds no library.
  setup_all do
    chosen = System.get_env("NX_SHARD_OPENBLAS")
    System.put_env("NX_SHARD_OPENBLAS", "none")
    [node] = Nodes.start(1)
    System.put_env(%{"NX_SHARD_OPENBLAS" => chosen})
    {:ok, _started} = :erpc.call(node, Application, :ensure_all_started, [:nx_shard])
    refute :erpc.call(node, NxShard.Runtime.OpenBLAS, :found?, [])
    %{node: node}
  end

  defp there(node, code, binding) do
    {result, _binding} =
      :erpc.call(node, Code, :eval_string, ["Nx.backend_copy(#{code})", binding])

    result
  end

  defp run(node, fun, args, opts \\ []),
    do: there(node, "NxShard.jit_apply(fun, args, opts)", fun: fun, args: args, opts: opts)

  test "Nx's default factorisations take over", %{node: node} do
    seed(1)
    a = random({5, 5}) |> then(&Nx.dot(&1, [0], &1, [0])) |> Nx.add(Nx.eye(5))

    for {fun, args} <- [
          {&LinAlg.cholesky/1, [a]},
          {&LinAlg.lu/1, [a]},
          {&LinAlg.qr/1, [a]},
          {&LinAlg.eigh/1, [a]},
          {&LinAlg.svd/1, [a]},
          {&LinAlg.determinant/1, [a]},
          {&LinAlg.invert/1, [a]},
          {&LinAlg.solve/2, [a, random({5, 2})]},
          {&LinAlg.triangular_solve/2, [a, random({5})]}
        ],
        opts <- [[], [mesh: Mesh.new(x: 2)]] do
      assert_close(run(node, fun, args, opts), Nx.Defn.jit_apply(fun, args), 1.0e-4, inspect(fun))
    end
  end

  test "our kernels multiply what OpenBLAS would", %{node: node} do
    seed(2)

    for type <- [:c64, :c128, :f32], {m, k, n} <- [{40, 50, 45}, {900, 20, 3}] do
      args =
        for shape <- [{m, k}, {k, n}],
            do: Nx.as_type(Nx.complex(random(shape), random(shape)), type)

      assert_close(run(node, &Nx.dot/2, args), apply(Nx, :dot, args))
    end
  end

  test "an imported program that needs LAPACK says so", %{node: node} do
    text = """
    func.func @main(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
      %0 = stablehlo.cholesky %a, lower = true : tensor<2x2xf32>
      return %0 : tensor<2x2xf32>
    }
    """

    code = "hd(NxShard.jit_apply(NxShard.MLIR.parse!(text), [Nx.eye(2, type: :f32)]))"
    assert {:exception, error, _stack} = catch_error(there(node, code, text: text))
    assert Exception.message(error) =~ "needs OpenBLAS, which was not found"
  end

  test "so does each of the routines that only JAX calls", %{node: node} do
    for name <- ~w(eig complex_svd pivoted_qr tridiagonal_solve) do
      folder = "test/fixtures/jax/cases/#{name}"
      binding = [text: NxShard.JaxCase.text(folder), args: NxShard.JaxCase.arrays(folder, "in")]
      code = "NxShard.MLIR.run(NxShard.MLIR.parse!(text), args)"
      assert {:exception, error, _stack} = catch_error(there(node, code, binding))
      assert Exception.message(error) =~ "needs OpenBLAS, which was not found"
    end
  end

  test "one warning says what to install, unless none was wanted" do
    paths =
      Enum.flat_map(
        [:nx_shard, :nx, :complex, :telemetry],
        &["-pa", Application.app_dir(&1, "ebin")]
      )

    script = """
    {:ok, _} = Application.ensure_all_started(:nx_shard)
    for n <- 4..5, do: IO.inspect(Nx.to_number(NxShard.jit_apply(&Nx.LinAlg.determinant/1, [Nx.eye(n)])))
    Logger.flush()
    """

    start =
      &System.cmd("elixir", paths ++ ["-e", script],
        env: [{"NX_SHARD_OPENBLAS", &1}],
        stderr_to_stdout: true
      )

    assert {output, 0} = start.("/lost/libopenblas.so")
    assert [_before, advice] = String.split(output, "[warning]")
    assert advice =~ "/lost/libopenblas.so" and advice =~ "apt-get install libopenblas0"
    assert length(String.split(output, "1.0\n")) == 3
    assert start.("none") == {"1.0\n1.0\n", 0}
  end
end
