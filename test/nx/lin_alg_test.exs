defmodule NxShard.LinAlgTest do
  use NxShard.Case, async: true

  @moduletag :openblas

  import NxShard.Slopes

  alias Nx.LinAlg

  @real [f32: 1.0e-5, f64: 1.0e-13]
  @types @real ++ [c64: 1.0e-5, c128: 1.0e-13]
  @squares [{1, 1}, {2, 2}, {5, 5}, {3, 4, 4}, {2, 1, 3, 3}]
  @shapes @squares ++ [{1, 4}, {4, 1}, {3, 6}, {6, 3}, {2, 5, 3}, {2, 3, 5}]

  setup do
    seed(2)
    :ok
  end

  defp matrix(shape, type \\ :f32)
  defp matrix(shape, :c64), do: Nx.complex(random(shape), random(shape))
  defp matrix(shape, :c128), do: Nx.complex(random(shape, :f64), random(shape, :f64))
  defp matrix(shape, type), do: random(shape, type)

  defp hermitian(shape, type \\ :f32), do: shape |> matrix(type) |> symmetrize()
  defp symmetrize(a), do: Nx.add(a, adjoint(a))
  defp dominant(a), do: Nx.add(a, Nx.multiply(Nx.eye(a.shape), 3 * Nx.axis_size(a, -1)))

  defp adjoint(a), do: LinAlg.adjoint(a)

  defp product(a, b) do
    batch = Enum.drop(Nx.axes(a), -2)
    Nx.dot(a, [-1], batch, b, [-2], batch)
  end

  defp scale_columns(a, factors), do: Nx.multiply(a, Nx.new_axis(factors, -2))

  defp run(fun, args, opts \\ []) do
    fun |> NxShard.jit_apply(args, opts) |> Nx.backend_copy(Nx.BinaryBackend)
  end

  defp assert_orthonormal(q, tolerance) do
    gram = product(adjoint(q), q)
    assert_close(gram, Nx.eye(gram.shape, type: q.type), tolerance)
  end

  defp assert_falling(values) do
    sizes = Nx.abs(values)
    assert sizes == Nx.sort(sizes, axis: -1, direction: :desc)
  end

  defp assert_oriented(columns, tolerance) do
    largest = Nx.argmax(Nx.abs(columns), axis: -2, keep_axis: true)
    elements = Nx.take_along_axis(columns, largest, axis: Nx.rank(columns) - 2)
    assert_close(elements, Nx.as_type(Nx.abs(elements), columns.type), tolerance)
  end

  # A function of one matrix for each routine. Their results have no free signs.
  defp routines, do: solvers() ++ [&elem(LinAlg.eigh(&1), 0), &elem(LinAlg.svd(&1), 1)]

  defp solvers do
    [
      &LinAlg.cholesky/1,
      &LinAlg.lu/1,
      &LinAlg.qr/1,
      &LinAlg.determinant/1,
      &LinAlg.solve(&1, Nx.cos(&1)),
      &LinAlg.triangular_solve(&1, Nx.cos(&1))
    ]
  end

  describe "by definition" do
    test "cholesky" do
      for {type, tolerance} <- @types, shape <- @squares do
        a = dominant(hermitian(shape, type))
        l = run(&LinAlg.cholesky/1, [a])
        assert_close(l, Nx.tril(l), 0)
        assert_close(product(l, adjoint(l)), a, tolerance)
      end
    end

    test "lu" do
      for {type, tolerance} <- @types, shape <- @squares do
        a = matrix(shape, type)
        {p, l, u} = run(&LinAlg.lu/1, [a])
        assert_orthonormal(p, 0)
        assert_close({l, u}, {Nx.add(Nx.tril(l, k: -1), Nx.eye(shape)), Nx.triu(u)}, 0)
        assert_close(product(p, product(l, u)), a, tolerance)
      end
    end

    test "qr" do
      for {type, tolerance} <- @types, shape <- @shapes, mode <- [:reduced, :complete] do
        a = matrix(shape, type)
        {q, r} = run(&LinAlg.qr(&1, mode: mode), [a])
        assert {q.shape, r.shape} == Nx.Shape.qr(shape, mode: mode)
        assert_orthonormal(q, tolerance)
        assert_close(r, Nx.triu(r), 0)
        assert_close(product(q, r), a, tolerance)
      end
    end

    test "eigh" do
      for {type, tolerance} <- @types, shape <- @squares do
        a = hermitian(shape, type)
        {values, vectors} = run(&LinAlg.eigh/1, [a])
        assert_falling(values)
        assert_orthonormal(vectors, tolerance)
        assert_oriented(vectors, tolerance)
        assert_close(product(a, vectors), scale_columns(vectors, values), tolerance)
      end
    end

    test "svd" do
      for {type, tolerance} <- @real, shape <- @shapes, full? <- [true, false] do
        a = matrix(shape, type)
        {u, s, vt} = run(&LinAlg.svd(&1, full_matrices?: full?), [a])
        assert {u.shape, s.shape, vt.shape} == Nx.Shape.svd(shape, full_matrices?: full?)
        assert_falling(s)
        assert s == Nx.abs(s)
        for vectors <- [u, adjoint(vt)], do: assert_orthonormal(vectors, tolerance)
        wide? = Nx.axis_size(a, -2) < Nx.axis_size(a, -1)
        assert_oriented(if(wide?, do: u, else: adjoint(vt)), tolerance)

        thin = &Nx.slice_along_axis(&1, 0, Nx.axis_size(s, -1), axis: &2)
        assert_close(product(scale_columns(thin.(u, -1), s), thin.(vt, -2)), a, tolerance)
      end
    end

    test "solve" do
      for {type, tolerance} <- @types, shape <- @squares do
        last = tuple_size(shape) - 1
        a = Nx.reverse(dominant(matrix(shape, type)), axes: [last])
        b = matrix(put_elem(shape, last, 7), type)
        assert_close(product(a, run(&LinAlg.solve/2, [a, b])), b, tolerance)

        b = matrix(Tuple.delete_at(shape, last), type)
        x = run(&LinAlg.solve/2, [a, b])
        assert_close(Nx.sum(scale_columns(a, x), axes: [-1]), b, tolerance)
      end
    end
  end

  describe "against the Evaluator" do
    test "triangular_solve, with every option, ignores the other triangle" do
      for {type, tolerance} <- @types,
          left? <- [true, false],
          lower? <- [true, false],
          transform <- [:none, :transpose, :conjugate],
          {a, b} <- [{{3, 3}, {3}}, {{2, 3, 3}, {2, 3}}, {{2, 3, 3}, {2, 3, 5}}] do
        b = if left? or b != {2, 3, 5}, do: b, else: {2, 5, 3}
        opts = [left_side: left?, lower: lower?, transform_a: transform]
        args = [dominant(matrix(a, type)), matrix(b, type)]
        assert_agrees(&LinAlg.triangular_solve(&1, &2, opts), args, tolerance: tolerance)
      end
    end

    test "determinant" do
      for {type, tolerance} <- @types, shape <- @squares do
        assert_agrees(&LinAlg.determinant/1, [matrix(shape, type)], tolerance: tolerance)
      end
    end

    test "lu has Nx's pivots, and qr its signs" do
      for shape <- @squares, do: assert_agrees(&LinAlg.lu/1, [matrix(shape)])

      for shape <- @shapes,
          do: assert_agrees(&LinAlg.qr/1, [matrix(shape, :f64)], tolerance: 1.0e-9)
    end

    test "eigh has Nx's order" do
      assert_agrees(&elem(LinAlg.eigh(&1), 0), [hermitian({3, 5, 5})], tolerance: 1.0e-4)
    end

    test "integers and narrow floats compute in f32, and keep Nx's types" do
      rows = [[9, 1, 2, 0], [1, 7, 1, 1], [2, 1, 8, 3], [0, 1, 3, 6]]

      for type <- [:u8, :s32, :s64, :bf16, :f16], fun <- routines() do
        a = Nx.tensor(rows, type: type)
        got = Nx.Defn.Composite.flatten_list([run(fun, [a])])
        types = Nx.Defn.Composite.flatten_list([Nx.Defn.debug_expr_apply(fun, [a])])
        exact = Nx.Defn.Composite.flatten_list([run(fun, [Nx.as_type(a, :f32)])])

        for {got, %{type: type}, exact} <- Enum.zip([got, types, exact]) do
          assert got.type == type

          assert_close(
            Nx.as_type(got, :f32),
            exact,
            if(elem(type, 1) == 16, do: 2 ** -7, else: 0)
          )
        end
      end
    end

    test "solvers merge their operands' types" do
      for fun <- [&LinAlg.solve/2, &LinAlg.triangular_solve/2], type <- [:f64, :c64] do
        assert_agrees(fun, [Nx.tensor([[2, 1], [1, 4]]), matrix({2}, type)])
        assert_agrees(fun, [dominant(matrix({2, 2}, type)), Nx.tensor([1, 2])])
      end
    end

    test "vectorized operands" do
      a = Nx.vectorize(dominant(hermitian({2, 4, 4}, :f64)), :x)
      for fun <- routines(), do: assert_agrees(fun, [a], tolerance: 1.0e-4)
      assert_agrees(&LinAlg.solve/2, [a, Nx.vectorize(matrix({3, 4}), :y)])
    end
  end

  test "a bad matrix gives NaNs, and spares its batch" do
    good = dominant(hermitian({4, 4}))

    for bad <- [:nan, :infinity], fun <- routines() do
      spoiled = Nx.put_slice(good, [2, 1], Nx.tensor([[bad]]))
      last = &List.last(Nx.Defn.Composite.flatten_list([run(fun, [&1])]))
      got = last.(Nx.stack([spoiled, good]))
      assert Nx.to_number(Nx.all(Nx.is_nan(got[0]))) == 1
      assert_close(got[1], last.(good))
    end
  end

  test "eager calls use LAPACK too" do
    a = Nx.backend_copy(hermitian({6, 6}), NxShard.Backend)
    assert_close(LinAlg.eigh(a), run(&LinAlg.eigh/1, [a]), 0)
  end

  describe "on a mesh" do
    test "an unevenly split batch needs no collective, and stays split" do
      a = dominant(hermitian({5, 4, 4}))

      for devices <- [2, 3, 8], fun <- routines() do
        opts = [mesh: Mesh.new(x: devices), input_shardings: [%{0 => [:x]}]]
        assert collectives(fun, [a], opts) == []
        got = NxShard.jit_apply(fun, [a], opts)
        assert_close(got, run(fun, [a]), 1.0e-6)

        for result <- Nx.Defn.Composite.flatten_list([got]),
            do: assert(hd(NxShard.sharding(result).dims) == [:x])
      end
    end

    test "any sharding gives the same factors" do
      a = dominant(hermitian({3, 2, 5, 5}))

      for fun <- [&LinAlg.eigh/1, (&LinAlg.svd/1) | routines()], _ <- 1..4 do
        assert_close(run(fun, [a], random_options([a])), run(fun, [a]))
      end
    end
  end

  describe "gradients" do
    # Nx 0.12 and 0.13 have no gradient of their own for eigh.
    defp differentiable do
      eigh = [&LinAlg.eigh/1, &elem(LinAlg.eigh(&1), 0), &elem(LinAlg.svd(&1), 1)]
      [(&LinAlg.svd/1) | solvers()] ++ if(:mended_gradients in lacking(), do: [], else: eigh)
    end

    test "agree with the Evaluator's" do
      a = dominant(hermitian({4, 4}, :f64))

      for fun <- [
            (&LinAlg.invert/1)
            | if(:mended_gradients in lacking(), do: solvers(), else: routines())
          ] do
        assert_agrees(&Nx.Defn.grad(&1, fn a -> mix(fun.(a)) end), [a], tolerance: 1.0e-4)
      end
    end

    @tag :mended_gradients
    test "follow the signs of the vectors that eigh returns" do
      for shape <- [{5, 5}, {3, 4, 4}] do
        assert_slope(&mix(LinAlg.eigh(&1)), hermitian(shape, :f64), hermitian(shape, :f64))
      end
    end

    test "follow the signs of the vectors that svd and qr return" do
      thin_svd = &LinAlg.svd(&1, full_matrices?: false)

      for {fun, shape} <- [{thin_svd, {4, 4}}, {thin_svd, {5, 3}}, {&LinAlg.qr/1, {4, 4}}] do
        assert_slope(&mix(fun.(&1)), matrix(shape, :f64), matrix(shape, :f64))
      end
    end

    @tag :mended_gradients
    test "follow them for tall, wide and batched matrices" do
      for shape <- [{5, 3}, {3, 5}, {2, 4, 3}],
          fun <- [&LinAlg.svd(&1, full_matrices?: false), &LinAlg.qr/1] do
        assert_slope(&mix(fun.(&1)), matrix(shape, :f64), matrix(shape, :f64))
      end
    end

    # These differentiate Nx's Jacobi iteration, so they are only as good as its convergence.
    @tag :mended_gradients
    test "of the second order use one set of signs" do
      loss = &(&1 |> LinAlg.eigh(eps: 1.0e-8) |> elem(1) |> Nx.pow(2) |> mix())

      for _ <- 1..4 do
        [a, direction] = for _ <- 1..2, do: hermitian({6, 6}, :f64)
        assert_slope(&mix(Nx.Defn.grad(&1, loss)), a, direction, tolerance: 1.0e-3)
      end
    end

    test "run none of Nx's loops" do
      a = dominant(hermitian({4, 4}))

      for fun <- differentiable() do
        plan = NxShard.explain(&Nx.Defn.grad(&1, fn a -> mix(fun.(a)) end), [a])
        assert plan.kernels =~ ~r/^(cholesky|lu|qr|eigh|svd|solve|determinant|triangular_solve)/m
        refute plan.program =~ "while"
      end
    end

    defn repeated_eigh(a) do
      while a, _step <- 1..2 do
        {values, vectors} = LinAlg.eigh(a)
        vectors + LinAlg.adjoint(vectors) + Nx.make_diagonal(values)
      end
    end

    defn guarded_eigh(a), do: if(Nx.sum(a) < 100, do: elem(LinAlg.eigh(a), 1), else: a)

    @tag :mended_gradients
    test "follow them in a loop, in a branch, after a slice and when vectorized" do
      vectorized = fn a -> a |> Nx.vectorize(:x) |> LinAlg.eigh() |> Nx.devectorize() end

      for {fun, shape} <- [
            {&repeated_eigh/1, {4, 4}},
            {&guarded_eigh/1, {4, 4}},
            {&LinAlg.eigh(&1[1..2]), {3, 4, 4}},
            {vectorized, {2, 4, 4}}
          ] do
        assert_slope(&mix(fun.(&1)), hermitian(shape, :f64), hermitian(shape, :f64))
      end
    end
  end
end
